import json
import random
import string

import pytest
import yaml

from egress.authoring.check import check_policy
from egress.errors import EgressError
from egress.policyfile.load import policy_from
from tests.support.cli import egress

HUB = "git: https://github.com/acme/shop\nallow: "
LAB = "git: https://git.test/acme/shop\nallow: "


@pytest.fixture
def codes(tmp_path):
    def codes(text):
        checked = check_policy(policy_from(yaml.safe_load(text), tmp_path))
        return [risk.code for risk in checked.warnings]

    return codes


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("allow: '*'", "any-host"),
        ("allow: '*.com'", "public-suffix"),
        ("allow: .co.uk", "public-suffix"),
        ("allow: '*.github.io'", "public-suffix"),
        ("allow: '*.amazonaws.com'", "public-suffix"),
        ("allow: api.github.com", "open-upload"),
        ("allow: '*.github.com'", "open-upload"),
        ("allow: {host: api.github.com, methods: POST, paths: /gists}", "open-upload"),
        ("allow: api.github.com/repos", "open-upload"),
        ("allow: tcp://db.test:5432", "unread"),
        ("allow: tls://a.test", "unread"),
        ("allow: localhost:3000", "localhost"),
        ("sandbox: {mounts: '/proc:/host'}", "mount-refused"),
        ("sandbox: {backend: kubernetes, user: root}", "backend-refuses"),
        ("sandbox: {backend: kubernetes, setup: [make]}", "backend-refuses"),
        ("allow: a.test:80", "https-on-80"),
        ("allow: b.a.test\ndeny: '*.a.test'", "never-applies"),
        ("credentials: {A: {hosts: a.test}}", "credential-host-not-allowed"),
        ("credentials: {A: {hosts: a.test}}\nallow: http://a.test", "credential-host-not-allowed"),
        ("credentials: {A: }", "credential-unused"),
        ("allow: 'acme-*.herokuapp.com'", "public-suffix"),
        ("leaks: {action: record}", "leaks-sent"),
        ("upstream: {proxy: 'http://proxy.test:3128'}", "upstream-proxy"),
        ("registries: {pypi: {url: 'https://a.test/simple'}}\nallow: a.test", "registry-host"),
        (HUB + "api.github.com/repos/acme/shop", "forge-api"),
        (LAB + "git.test", "forge-api"),
        (LAB + "{host: git.test, methods: POST, paths: /api/graphql}", "forge-api"),
        (LAB + "git.test/api/v4/projects/acme%2Fshop", "forge-api"),
        (LAB + "git.test/api/v4/projects/42", "forge-api"),
        ("git: https://git.test/acme/*\nallow: git.test/api/v1/repos/acme/shop", "forge-api"),
    ],
)
def test_a_risky_rule_draws_its_warning(codes, text, code):
    assert codes(text) == [code]


@pytest.mark.parametrize(
    "text",
    [
        "allow: ['*.example.com', '*.acme.github.io', '*.corp.example', '*.internal']",
        "allow: {host: api.github.com, methods: [GET, HEAD]}",
        "sandbox: {backend: docker, user: root}",
        "sandbox: {backend: kubernetes, user: '1000'}",
        "allow: .a.test\ndeny: [a.test, '*.a.test:8443']",
        "credentials: {A: {hosts: b.a.test}}\nallow: '*.a.test:8443'",
        "git: {repo: 'https://git.test/a/b', credential: A}\ninclude: github",
        HUB + "{host: api.github.com, methods: POST, paths: /repos/acme/shop/pulls}",
        LAB + "git.test\ndeny: git.test/api",
    ],
)
def test_a_narrow_rule_draws_none(codes, text):
    assert codes(text) == []


def test_a_token_in_the_policy_itself_is_called_out_and_not_repeated(codes):
    token = "hf_" + "".join(random.Random(1).choices(string.ascii_letters, k=34))
    with pytest.raises(EgressError, match="it is a token") as raised:
        codes(f"git: {{repo: 'https://git.test/a/b', credential: {token}}}")
    assert token not in str(raised.value)


def test_what_protect_leaves_out_is_named_without_the_secret(tmp_path):
    secret = "Zq8" + "vT3mK9xW2pL7" * 2
    (tmp_path / ".env").write_text(f"DEBUG=true\nDB_PASSWORD={secret}\n")
    checked = check_policy(policy_from({"leaks": {"protect": "file:.env"}}, tmp_path))
    [warning] = checked.warnings
    assert (warning.code, "DEBUG" in warning.message) == ("protect-left-out", True)
    assert secret not in str(checked)


def test_check_needs_no_credential_runs_no_command_and_says_what_is_missing(tmp_path):
    credentials = {
        "EGRESS_TEST_UNSET": {"hosts": "a.test"},
        "PRESENT": {"hosts": "a.test"},
        "MINTED": {"hosts": "a.test", "from": "command:touch ran"},
    }
    path = tmp_path / "p.yaml"
    path.write_text(json.dumps({"allow": "a.test", "credentials": credentials}))
    run = egress("check", path, "--json", "--strict", env={"PRESENT": "hunter2"})
    [missing] = run.json()["missing"]
    assert (run.status, "EGRESS_TEST_UNSET is not set" in missing) == (0, True)
    assert "hunter2" not in run.stdout
    assert not (tmp_path / "ran").exists()


def test_check_exits_0_with_warnings_1_if_strict_and_2_if_invalid(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text("allow: ['*.com']\nsandbox: {mounts: ['.:/work:rw']}")
    run = egress("check", path)
    assert run.status == 0
    assert f"warning: {path}:1: *.com covers names that anyone can register" in run.stdout
    assert f"holds the policy or a file that it reads ({path})" in run.stdout
    assert egress("check", path, "--strict").status == 1
    path.write_text("alow: []")
    run = egress("check", path)
    assert (run.status, run.stdout) == (2, "")
    assert run.stderr == (
        f"egress: {path}:1: unknown key 'alow' in the policy. Did you mean 'allow'?\n"
    )
    run = egress("check", path, "--json")
    assert (run.status, run.json()["valid"], "alow" in run.json()["error"]) == (2, False, True)
