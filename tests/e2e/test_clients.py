"""Every common client works in the sandbox as it is, and is refused a host that is not listed."""

import ipaddress
import json
import os
import secrets
import shutil
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from egress import Sandbox
from tests.e2e.client_commands import CLIENTS, REASON, python, serve_clients
from tests.support.cli import egress, read_records, write_policy
from tests.support.docker import LABEL, docker
from tests.support.origin import Origin
from tests.support.routes import Reply
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker

KEYS = {
    "OPENAI_API_KEY": f"sk-proj-{secrets.token_urlsafe(60)}",
    "ANTHROPIC_API_KEY": f"sk-ant-api03-{secrets.token_urlsafe(70)}",
}
GRPC_PORT, QUIET_PORT = 8443, 9443
SILENCE = 125


@pytest.fixture(scope="module")
def box(ca, portal, clients_image, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("clients")
    policy = {
        "allow": [
            "api.test",
            "http://api.test/",
            f"api.test:{GRPC_PORT}",
            f"api.test:{QUIET_PORT}",
        ],
        "credentials": {name: {"from": f"file:{name}", "hosts": ["api.test"]} for name in KEYS},
    }
    for name, key in KEYS.items():
        (scratch / name).write_text(key)
    path = write_policy(scratch, policy, ca, portal.address)
    micromamba = f"{shutil.which('micromamba')}:/usr/local/bin/micromamba"
    with Sandbox(path, image=clients_image, mounts=[micromamba], uplink=portal.network) as box:
        yield box


@pytest.fixture(scope="module")
def origin(ca):
    with Origin(ca) as origin:
        serve_clients(origin, KEYS)
        yield origin


@pytest.fixture(scope="module")
def silent_streams(ca, box, portal):
    """They wait while the other tests run. One is silent before its headers, two after an event."""
    with Origin(ca) as quiet, ThreadPoolExecutor() as threads:
        quiet.routes["/thinking"] = lambda _: time.sleep(SILENCE) or Reply("data: 0\n\ndata: 1\n\n")
        portal.forward(QUIET_PORT, quiet.port)
        base, events = f"https://api.test:{QUIET_PORT}", f"/events?count=2&pause={SILENCE}"
        requests = (("--http1.1", events), ("--http2", events), ("--http2", "/thinking"))
        yield [
            threads.submit(box.exec, ["curl", "-sS", flag, base + path]) for flag, path in requests
        ]


@pytest.fixture(autouse=True)
def _start_the_silence_early(request):
    if any("silent_streams" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("silent_streams")


def run(box, command, host):
    """Whether it succeeded, and all that it printed."""
    words = ["sh", "-c", command] if isinstance(command, str) else command
    result = box.exec([word.replace("HOST", host) for word in words], timeout=200)
    return result.ok, (result.stdout + result.stderr).decode()


def refusals(box):
    return read_records(box.run_dir, "request", host="attacker.test", reason=REASON)


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_reaches_a_listed_host_and_is_refused_another(box, portal, origin, name):
    client = CLIENTS[name]
    portal.serve(origin)
    origin.forget()
    before = len(refusals(box))
    ok, printed = run(box, client.command, "attacker.test")
    assert not ok, printed
    assert origin.received_nothing()
    assert client.refused in printed, printed
    wait_for(lambda: len(refusals(box)) > before, "the refusal's record")

    ok, printed = run(box, client.command, "api.test")
    assert ok, printed
    assert client.prints in printed
    assert {request.host for request in origin.requests} == {"api.test"}


OWN_BUNDLE = "import certifi, requests; requests.get('https://HOST/', verify=certifi.where())"


def test_a_client_that_rejects_the_ca_and_an_srv_lookup_are_explained(box, portal, origin):
    portal.serve(origin)
    origin.forget()
    bare = ["env", "-i", "PATH=/usr/local/bin:/usr/bin"]
    assert "CERTIFICATE_VERIFY_FAILED" in run(box, [*bare, *python(OWN_BUNDLE)], "api.test")[1]
    rejected = wait_for(lambda: read_records(box.run_dir, "connection", decision="deny"))
    assert "does not trust the run's CA" in rejected[-1]["message"]
    assert origin.received_nothing()
    assert run(box, "dig +short SRV _mongodb._tcp.HOST", "api.test") == (True, "")
    assert "mongodb://" in read_records(box.run_dir, "dns", type="SRV", listed=False)[-1]["notice"]


GRPC_CLIENT = f"""
import grpc, queue
outgoing = queue.Queue()
channel = grpc.secure_channel('HOST:{GRPC_PORT}', grpc.ssl_channel_credentials())
call = channel.stream_stream('/chat.Chat/Talk')(iter(outgoing.get, None), timeout=100)
try:
    for word in (b'one', b'two', b'three'):
        outgoing.put(word)
        print(next(call).decode())
finally:
    outgoing.put(None)
print(list(call), call.code().name, dict(call.trailing_metadata()))
"""


def test_grpc_streams_both_ways_in_turn_and_ends_with_trailers(ca, box, portal):
    heard = []

    def talk(words, context):
        for word in words:
            heard.append(word)
            yield word.upper()
        context.set_trailing_metadata([("words", str(len(heard)))])

    methods = {"Talk": grpc.stream_stream_rpc_method_handler(talk)}
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("chat.Chat", methods)]
    )
    pem = ca.issue("api.test", "attacker.test").read_bytes()
    portal.forward(
        GRPC_PORT, server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
    )
    server.start()
    try:
        ok, printed = run(box, python(GRPC_CLIENT), "attacker.test")
        assert (ok, heard) == (False, [])
        assert "PERMISSION_DENIED" in printed
        assert REASON in printed
        assert run(box, python(GRPC_CLIENT), "api.test") == (
            True,
            "ONE\nTWO\nTHREE\n[] OK {'words': '3'}\n",
        )
    finally:
        server.stop(0).wait()


def test_an_image_with_no_home_folder_and_no_ca_bundle_works(
    run_sandboxed, portal, origin, default_image
):
    recipe = (
        f"FROM {default_image}\nRUN rm -rf /etc/ssl/certs /usr/lib/ssl/cert* /home /root\nUSER 4321"
    )
    tag = f"test-bare:{uuid.uuid4().hex[:12]}"
    docker("build", "-q", "--network=none", "--label", LABEL, "-t", tag, "-", input=recipe)
    portal.serve(origin)
    script = """set -e
        env -i curl -sS https://api.test/hello
        git config --global user.name Agent
        git ls-remote https://api.test/shop.git
        python3 -c "import urllib.request as u; print(u.urlopen('https://api.test/hello').read())"
    """
    try:
        done = run_sandboxed({"allow": ["api.test"]}, "sh", "-c", script, image=tag)
    finally:
        docker("rmi", tag)
    assert done.status == 0, done.stderr
    assert done.stdout == f"hello{'1' * 40}\trefs/heads/main\nb'hello'\n"


def test_the_huggingface_preset_downloads_a_file_from_the_real_hub(clients_image, tmp_path):
    # Behind a company's mirror the hub has a private address, which a policy must name.
    found = {info[4][0] for info in socket.getaddrinfo("huggingface.co", 443, socket.AF_INET)}
    private = [f"{address}/32" for address in found if not ipaddress.ip_address(address).is_global]
    mirror = {"host": "huggingface.co", "methods": ["GET", "HEAD"], "addresses": private}
    policy = {
        "include": ["huggingface"],
        "allow": [mirror] if private else [],
        "sandbox": {"env": {n: v for n, v in os.environ.items() if n.startswith("HF_HUB_")}},
    }
    (tmp_path / "egress.yaml").write_text(json.dumps(policy))
    download = python("""
from huggingface_hub import hf_hub_download
print(open(hf_hub_download('sentence-transformers/all-MiniLM-L6-v2', 'config.json')).read())""")
    flags = ["--policy", "egress.yaml", "--image", clients_image, "--run-dir", "run"]
    done = egress("run", *flags, "--", *download, cwd=tmp_path)
    assert done.status == 0, done.stderr
    assert done.json()["model_type"] == "bert"
    assert {r["decision"] for r in read_records(tmp_path / "run", "request")} == {"allow"}


def test_a_stream_that_is_silent_for_two_minutes_is_not_cut(silent_streams):
    for stream in silent_streams:
        result = stream.result()
        assert (result.stdout, result.stderr) == (b"data: 0\n\ndata: 1\n\n", b"")
