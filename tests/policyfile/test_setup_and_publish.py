import secrets

import pytest

from egress.authoring.check import summarise
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import PublishedPort
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy, policy_from
from tests.leaks.shapes import EXAMPLES


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "p.yaml").write_text(text)
        return load_policy(tmp_path / "p.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "ports"),
    [
        ("3000", [(3000, 3000)]),
        ("22:22", [(22, 22)]),
        ("[8080:80, '3000', 3000:3000]", [(8080, 80), (3000, 3000)]),
        ("[127.0.0.1:8080:80/tcp, '[::1]:81:80', localhost:82]", [(8080, 80), (81, 80), (82, 82)]),
        ("[]", []),
    ],
)
def test_published_ports_are_read_as_meant(read, text, ports):
    policy = read(f"sandbox:\n  publish: {text}")
    assert policy.sandbox.publish == tuple(PublishedPort(*pair) for pair in ports)
    assert read(dump_policy(policy)).sandbox == policy.sandbox


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0.0.0.0:80:80", "loopback only"),
        ("0.0.0.0:80", "loopback only"),
        ("'[::]:80:80'", "loopback only"),
        ("laptop:80:80", "loopback only"),
        ("53/udp", "only TCP"),
        ("3000-3005", "not a range"),
        ("0:80", "from 1 to 65535"),
        ("70000", "from 1 to 65535"),
        ("'80:'", "HOST_PORT:PORT"),
        ("http://localhost:3000", "HOST_PORT:PORT"),
        ("[80:1, 80:2]", "port 80 already leads to port 1"),
    ],
)
def test_a_bad_published_port_is_explained(read, text, words):
    with pytest.raises(EgressError, match=rf"p\.yaml:2: .*{words}"):
        read(f"sandbox:\n  publish: {text}")


def test_setup_keeps_its_order_its_repeats_and_its_lines(read):
    policy = read("sandbox:\n  setup:\n  - make\n  - |\n    cd /x\n    echo 'a: b'\n  - make\n")
    assert policy.sandbox.setup == ("make", "cd /x\necho 'a: b'", "make")
    assert read(dump_policy(policy)).sandbox == policy.sandbox
    assert read("sandbox: {setup: pip install uv}").sandbox.setup == ("pip install uv",)


def test_a_secret_in_a_setup_command_is_in_neither_the_dump_nor_the_summary(tmp_path):
    token, password, known = EXAMPLES["github-token"], secrets.token_hex(6), secrets.token_hex(9)
    commands = [f"echo {token} > /t", f"tool --password {password}", f"tool {known}"]
    policy = policy_from({"sandbox": {"setup": commands, "publish": "8080:80"}}, tmp_path)
    dump, summary = dump_policy(policy, [Secret(known.encode())]), str(summarise(policy))
    assert [each for each in (token, password, known) if each in dump] == []
    assert [each for each in (token, password) if each in summary] == []
    assert "tool --password [masked]" in summary
    assert "port 80 at localhost:8080" in summary
