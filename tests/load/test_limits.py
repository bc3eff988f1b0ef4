"""Far past each limit, the refusal is clear, and fits under a cap on memory and processor time."""

import base64
import functools
import gzip
import http.client
import json
import resource
import socket
import zlib
from contextlib import ExitStack, suppress

import pytest
from h2.events import PingAckReceived

from egress.addons.engine.limits import MAX_CONNECTIONS, MAX_REQUESTS, MAX_STREAMS
from egress.git.wire import FLUSH, packet
from tests.addons.engine.peers import H2Peer, Peer
from tests.git.test_bodies import commands, entry, pack
from tests.leaks import matrix
from tests.load.accounts import assert_accounted, attempts
from tests.load.traffic import cpu_seconds, gateway_pid
from tests.support.cli import EGRESS, execute
from tests.support.routes import Reply
from tests.support.waiting import wait_for

MIB = 2**20
MEMORY = 500 * MIB
SECONDS = 30
"""Of the processor, which a busy machine does not use up."""


@pytest.fixture
def gateway(proxy, origin):
    policy = {
        "allow": [f"api.test:{origin.port}"],
        "git": [{"repo": origin.url("git.test", "/shop"), "push": ["agent/*"]}],
        "registries": {
            name: {"url": origin.url("index.test", f"/{name}/"), "min_age": "1d"}
            for name in ("pypi", "npm")
        },
    }
    gateway = proxy(policy)
    pid = gateway_pid(gateway.process.pid)
    for kind, cap in ((resource.RLIMIT_DATA, MEMORY), (resource.RLIMIT_CPU, SECONDS)):
        resource.prlimit(pid, kind, (cap, cap))
    yield gateway
    assert gateway.request("GET", origin.url("api.test", "/afterwards")).status == 200
    print(f"the gateway took {cpu_seconds(pid)} s")
    assert_accounted(gateway.stop().folder, origin.requests)


def wrapped(wrap, times):
    return functools.reduce(lambda data, _: wrap(data), range(times), matrix.padded(b"harmless"))


def zeros(megabytes, wbits=31):
    """After a full flush, each megabyte packs to the same bytes."""
    packer = zlib.compressobj(wbits=wbits)
    first, block = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + block * (megabytes - 1)


def test_a_head_past_a_limit_is_malformed(gateway, origin):
    host = b"Host: api.test:%d\r\n" % origin.port
    heads = {
        "URL is longer than 64 KiB": (b"/" + b"a" * 100_000, host),
        "larger than 256 KiB": (b"/", host + b"X-Note: " + b"a" * 300_000 + b"\r\n"),
        "more than 500 headers": (b"/", host + b"A: b\r\n" * 50_000),
        "limit of 384 KiB": (b"/", host + b"X-Note: " + b"a" * (64 * MIB)),
        "253 characters": (b"/", b"Host: " + b"a." * 50_000 + b"test\r\n"),
        "too many ways": (b"/a\\b;c//./%5c%3b%2f%2f%2e%2f%255c%253b%252f/%c0%af" * 1000, host),
        "too many times": (b"/?" + b"&".join(b"_method=M%d" % n for n in range(4000)), host),
    }
    for cause, (target, fields) in heads.items():
        with gateway.tls("api.test", origin.port) as client:
            with suppress(OSError):
                client.sendall(b"GET %s HTTP/1.1\r\n%s\r\n" % (target, fields))
            record = wait_for(lambda cause=cause: told(gateway, cause), cause)
            assert record["reason"] == "malformed-request"
            if len(fields) < MIB:
                response = http.client.HTTPResponse(client)
                response.begin()
                assert cause in response.read().decode()
    with gateway.tunnel("api.test", origin.port) as client:
        client.sendall(b"\x16\3\1\x40\0\1\xff\xff\xff" + bytes(16380))
        wait_for(lambda: told(gateway, "limit of 16 KiB"))
    assert origin.received_nothing()


def told(gateway, cause):
    return next((r for r in gateway.records(decision="deny") if cause in r["message"]), None)


def test_a_body_past_a_limit_is_uninspectable(gateway, origin):
    in_a_head = base64.b64encode(zeros(100))
    requests = [
        ("100 times its size", {"Content-Encoding": "gzip"}, zeros(4000)),
        ("100 times its size", {}, gzip.compress(zeros(10_000))),
        ("100 times its size", {"X-Note": in_a_head}, b""),
        ("8 layers deep", {}, wrapped(base64.b64encode, 24)),
        ("4 layers deep", {}, wrapped(gzip.compress, 200)),
        ("more than 3 layers", {"Content-Encoding": ",".join(["gzip"] * 5000)}, zeros(1)),
    ]
    for cause, headers, body in requests:
        response = gateway.request("POST", origin.url("api.test"), headers, body)
        assert response.refusal == "uninspectable", cause
        assert cause in response.text
    assert origin.received_nothing()


def test_a_git_request_past_a_limit_is_refused(gateway, origin):
    bomb = entry(3, b"", size=4000 * MIB)[: -len(zlib.compress(b""))] + zeros(4000, wbits=15)
    wants = gzip.compress(packet(b"want " + b"1" * 40 + b"\n" + b" " * 60_000) * 1000 + FLUSH)
    requests = [
        (
            "too many refs",
            "receive",
            {},
            commands(*(f"refs/heads/agent/{n}" for n in range(60_000))),
        ),
        ("malformed", "receive", {}, commands("refs/heads/agent/" + "a" * 2000)),
        ("100 times its size", "receive", {}, commands() + pack(bomb[:1_000_000])),
        ("over 32 MiB", "upload", {"Content-Encoding": "gzip"}, wants),
    ]
    for cause, service, headers, body in requests:
        url = origin.url("git.test", f"/shop/git-{service}-pack")
        response = gateway.request("POST", url, headers, body)
        assert response.refusal, cause
        assert cause in response.text
    assert origin.received_nothing()


@pytest.mark.parametrize(
    ("path", "start", "cause"),
    [("/pypi/pad/", b"", "larger than 64 MiB"), ("/npm/pad", b'{"readme": "', "over 8 MiB")],
)
def test_an_index_that_never_ends_is_refused(gateway, origin, path, start, cause):
    body = gzip.compress(start) + gzip.compress(b"a" * MIB) * 4000
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    origin.routes[path] = lambda request: Reply(body, headers=headers)
    with suppress(http.client.HTTPException, OSError):
        gateway.request("GET", origin.url("index.test", path))
    record = gateway.wait_for_record("response")
    assert (record["reason"], cause in record["message"]) == ("uninspectable", True)


def test_a_connection_past_the_limit_is_told_so(gateway):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    with ExitStack() as stack:
        *_, inside, past = (
            stack.enter_context(socket.create_connection(gateway.address, 60))
            for _ in range(MAX_CONNECTIONS + 1)
        )
        assert b"Egress-Reason: budget-exceeded" in past.recv(4096)
        inside.sendall(b"CONNECT api.test:443 HTTP/1.1\r\n\r\n")
        assert inside.recv(4096).startswith(b"HTTP/1.1 200 ")
    assert told(gateway, f"more than {MAX_CONNECTIONS} connections")


def test_a_request_past_the_limit_is_told_so_and_the_others_go_on(gateway, origin):
    def begin(client, path):
        pseudo = {"method": "POST", "scheme": "https", "authority": authority, "path": path}
        stream = client.h2.get_next_available_stream_id()
        fields = [(f":{name}", value) for name, value in pseudo.items()]
        client.head(stream, [*fields, ("content-length", "2")])
        return stream

    def connect():
        tls = stack.enter_context(gateway.tls("api.test", origin.port, alpn=["h2"]))
        return H2Peer(Peer(tls), client=True)

    authority = f"api.test:{origin.port}"
    with ExitStack() as stack:
        for _ in range(MAX_REQUESTS // MAX_STREAMS):
            client = connect()
            *_, inside = (begin(client, "/inside") for _ in range(MAX_STREAMS))
            # Its answer shows that the gateway has read all that came before it.
            client.h2.ping(bytes(8))
            client.flush()
            client.expect(PingAckReceived)
        late = connect()
        past = begin(late, "/past")
        assert late.status(past) == 403
        assert b"(budget-exceeded): more than 4096 requests" in late.body(past)
        assert origin.received_nothing()
        client.send(inside, b"hi", end=True)
        assert client.status(inside) == 200
    wait_for(lambda: attempts(gateway.records("request")) == MAX_REQUESTS)
    assert [request.path for request in origin.requests] == ["/inside"]


def doubling_aliases():
    lines = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(200)]
    return "\n".join(["a0: &a0 x", *lines])


def aliases_of_a_long_text():
    names = "".join(f"    A{number}: *text\n" for number in range(50_000))
    return f"sandbox:\n  env:\n    A: &text {'x' * 100_000}\n{names}"


POLICIES = {
    "larger than 16 MiB": lambda: "include: /dev/zero",
    "more than 1,000,000 values": lambda: "allow: [" + "a," * (7 * MIB) + "]",
    "nested more than 20 deep": lambda: "allow: " + "[" * (8 * MIB),
    "includes are nested more than 20 deep": lambda: "include: ./0.yaml",
    "stand for more than 100,000 values": doubling_aliases,
    "aliases stand for more than 100,000": aliases_of_a_long_text,
    "at most 2048 bytes": lambda: json.dumps({"allow": {"host": "a.test", "paths": "/*" * MIB}}),
    "printed more than 64 KiB": lambda: "credentials: {A: {from: 'command:yes', hosts: a.test}}",
    "zero: it is larger than 16 MiB": lambda: "leaks: {protect: 'file:/dev/zero'}",
}


@pytest.mark.parametrize("cause", POLICIES)
def test_a_policy_past_a_limit_starts_nothing(tmp_path, cause):
    for number in range(50):
        (tmp_path / f"{number}.yaml").write_text(f"include: ./{number + 1}.yaml")
    (tmp_path / "policy.yaml").write_text(POLICIES[cause]())
    caps = ["prlimit", f"--data={MEMORY}", f"--cpu={SECONDS}"]
    command = [*EGRESS, "proxy", "--policy", "policy.yaml", "--listen", "127.0.0.1:0"]
    done = execute([*caps, *command, "--run-dir", "run"], cwd=tmp_path)
    assert (done.status, cause in done.stderr) == (2, True), done.stderr[-500:]
    assert len(done.stderr) < 500
    assert not (tmp_path / "run").exists()
