"""What belongs to one connection stays on it, and what the two ends say to each other crosses."""

import secrets
import socket
import ssl
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from h2.errors import ErrorCodes
from h2.events import RequestReceived
from websockets.exceptions import ConnectionClosed

from tests.addons.engine import peers
from tests.addons.engine.peers import OK, H2Peer, Peer
from tests.support.waiting import wait_for

PASSWORD = secrets.token_hex(20)
LARGE = b"plain words\n" * 800_000
IDNA_2008 = "xn--fa-hia.test"


class Scripted(peers.Origin):
    """With the test CA's certificate for far.test, and perhaps a wish for the client's."""

    def __init__(self, ca, alpn=("http/1.1",), wants_certificate_under=None):
        context = ca.server_context("far.test")
        if wants_certificate_under:
            context.maximum_version = wants_certificate_under
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(ca.path)
        super().__init__(alpn=alpn, authority=SimpleNamespace(_context_for=lambda _: context))


@pytest.fixture(scope="module")
def far(ca):
    """Each test has its own, so that none meets a connection that another left."""
    servers = {name: peers.Origin(tls=False) for name in ("close", "utf-8", "small", "large")}
    servers |= {name: Scripted(ca) for name in ("NTLM", "Negotiate")}
    servers |= {"older": Scripted(ca, ("h2", "http/1.1"))}
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        servers[version.name] = Scripted(ca, wants_certificate_under=version)
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin, far):
    allow = [f"{'https' if s.tls else 'http'}://far.test:{s.port}" for s in far.values()]
    allow += [f"{host}:{shared_origin.port}" for host in ("api.test", "slow.test", IDNA_2008)]
    allow += [f"http://{host}:{shared_origin.plain_port}" for host in ("api.test", IDNA_2008)]
    allow.append({"host": "rated.test", "port": shared_origin.port, "max_rate": "1/h"})
    policy = {"allow": allow, "leaks": {"action": "redact", "protect": ["env:PASSWORD"]}}
    return shared_proxy(policy, env={"PASSWORD": PASSWORD})


@pytest.fixture
def connect(gateway, origin):
    with ExitStack() as stack:

        def connect(port, tls=True, host="far.test", alpn=None):
            sock = gateway.tls(host, port, alpn=alpn) if tls else gateway.tunnel(host, port)
            return stack.enter_context(closing(Peer(sock)))

        yield connect


def head(line, *fields, host="far.test"):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {host}", *fields, "", ""]).encode()


def test_an_origins_close_is_obeyed_in_any_spelling_and_its_hop_fields_go(connect, far):
    client = connect(far["close"].port, tls=False)
    for options in ("Close", "X-Hop, CLOSE", "close"):
        client.send(head("POST /", "Connection: x-mine", "X-Mine: 1", "Content-Length: 0"))
        server = far["close"].accept()
        assert b"x-mine" not in server.head().lower()
        server.send(OK.replace(b"\r\n", f"\r\nConnection: {options}\r\nX-Hop: 1\r\n".encode(), 1))
        answer, body = client.reply()
        assert (body, b"X-Hop" in answer) == (b"ok", "X-Hop" not in options)


def test_an_offer_of_http2_in_clear_is_dropped_and_the_request_goes_on(gateway, origin):
    done = gateway.curl("--http2", "-d", "a=1", origin.url("api.test", "/echo", "http"))
    seen = done.json()
    assert (seen["body"], {"upgrade", "http2-settings"} & set(seen["headers"])) == ("a=1", set())


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
def test_a_connection_that_was_logged_in_on_serves_only_that_client(connect, far, scheme):
    origin = far[scheme]
    first, second = connect(origin.port), connect(origin.port)
    first.send(head("GET /login", f"Authorization: {scheme} TlRMTVNTUAABAAAA"))
    (logged_in := origin.accept()).head()
    logged_in.send(OK)
    first.reply()
    second.send(head("GET /second"))
    assert origin.accept().head().startswith(b"GET /second ")
    first.send(head("GET /first"))
    assert logged_in.head().startswith(b"GET /first ")
    logged_in.send(OK)
    first.reply()
    first.close()
    assert logged_in.rest() == b""


def test_a_request_that_the_origin_wants_over_http1_is_sent_again_so(connect, far):
    origin = far["older"]
    client = H2Peer(connect(origin.port, alpn=["h2"]), client=True)
    pseudo = {":method": "POST", ":scheme": "https", ":authority": "far.test", ":path": "/"}
    client.head(1, [*pseudo.items(), ("content-length", "4")])
    client.send(1, b"body", end=True)
    server = origin.accept_http2()
    server.h2.reset_stream(server.expect(RequestReceived).stream_id, ErrorCodes.HTTP_1_1_REQUIRED)
    server.flush()
    again = origin.accept()
    assert (again.head()[:15], again.exactly(4)) == (b"POST / HTTP/1.1", b"body")
    again.send(OK)
    assert (client.status(1), client.body(1)) == (200, b"ok")


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_an_origin_that_wants_a_client_certificate_is_explained(gateway, far, version):
    port = far[version].port
    response = gateway.request("GET", f"https://far.test:{port}/")
    assert response.status == 502
    assert "client certificate" in response.text
    assert f"tls://far.test:{port}" in response.text


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_an_idna_2008_name_is_reached(gateway, origin, scheme):
    seen = gateway.curl(origin.url(IDNA_2008, "/echo", scheme)).json()
    assert seen["headers"]["host"].startswith(f"{IDNA_2008}:")


@pytest.mark.parametrize("whole_url", [True, False])
def test_raw_utf8_in_a_path_arrives_as_it_was_sent(gateway, connect, far, whole_url):
    origin, target = far["utf-8"], "/café/日本?q=à"
    client = Peer.connect(gateway.address) if whole_url else connect(origin.port, tls=False)
    with closing(client):
        client.send(head(f"GET {f'http://far.test:{origin.port}' * whole_url}{target}"))
        server = origin.accept()
        assert server.head().split(b" ")[1] == target.encode()
        server.send(b"HTTP/1.0 200 OK\r\n\r\nok").close()
        assert client.reply()[1] == b"ok"


@pytest.mark.parametrize("line", ["CONNECT {}:443", "GET http://{}/", "GET /"])
def test_too_long_a_host_name_is_refused_with_the_limit(gateway, line):
    host = ".".join(["a" * 60] * 5) + ".test"
    with closing(Peer.connect(gateway.address)) as client:
        answer, body = client.send(head(line.format(host), host=host)).reply()
    assert b"Egress-Reason: malformed-request" in answer
    assert b"at most 253 characters" in body


@pytest.mark.parametrize(("name", "size"), [("small", 2_000_000), ("large", len(LARGE))])
def test_a_body_that_the_origin_turns_down_is_not_sent(connect, far, name, size):
    client = connect(far[name].port, tls=False)
    client.send(head("PUT /", "Expect: 100-continue", f"Content-Length: {size}"))
    if name == "small":
        # It is scanned whole before even its head leaves.
        assert client.head().startswith(b"HTTP/1.1 100 ")
        client.send(LARGE[:size])
    server = far[name].accept()
    assert b"100-continue" in server.head()
    server.send(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
    assert client.head().startswith(b"HTTP/1.1 401 ")
    assert server.rest() == b""


@pytest.mark.parametrize("secret", ["", PASSWORD], ids=["clean", "redacted"])
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_large_upload_keeps_its_length_under_redact(gateway, origin, tmp_path, version, secret):
    (tmp_path / "up").write_bytes(body := LARGE + secret.encode() + b"\n")
    assert (
        gateway.curl(version, "-T", tmp_path / "up", origin.url("api.test", "/up")).stdout == "ok"
    )
    seen = origin.requests[-1]
    assert (seen.header("content-length"), seen.size) == (str(len(body)), len(body))
    assert (seen.body == body, PASSWORD.encode() in seen.body) == (not secret, False)


@pytest.mark.parametrize("label", ["none", "UTF-8", "binary", "amz-1.0"])
def test_an_upload_under_a_label_that_changes_no_byte_is_scanned_and_sent(gateway, origin, label):
    url, headers = origin.url("api.test", "/up"), {"Content-Encoding": label}
    for body, arrives in (("plain words", b"plain words"), (f"a {PASSWORD}", b"a [REDACTED]")):
        assert gateway.request("PUT", url, headers, body).status == 200
        seen = origin.requests[-1]
        assert (seen.header("content-encoding"), seen.body) == (label, arrives)


def test_slow_uploads_hold_up_no_other_request(gateway, origin, connect):
    for _ in range(40):
        slow = connect(origin.port, host="slow.test")
        slow.send(head("PUT /", f"Content-Length: {2**23}", host="slow.test") + LARGE[:200_000])
    for host in ("api.test", "slow.test"):
        response = gateway.request("PUT", origin.url(host, "/sink"), body=LARGE[:1_000_000])
        assert response.text == "1000000"


def test_a_websockets_pings_and_close_reason_reach_the_origin(gateway, origin):
    with gateway.websocket(origin.url("api.test", "/", "wss"), ping_interval=None) as client:
        assert client.ping(b"alive").wait(30)
        client.close(4000, "all done")
    assert origin.requests[-1].controls == [("ping", b"alive"), ("close", b"all done")]


@pytest.mark.parametrize("frame", ["ping", "pong", "close"])
def test_a_secret_in_a_websockets_control_frame_does_not_leave(gateway, origin, frame):
    with gateway.websocket(origin.url("api.test", "/", "wss"), ping_interval=None) as client:
        if frame != "close":
            getattr(client, frame)(PASSWORD)
        client.close(1000, PASSWORD * (frame == "close"))
        with pytest.raises(ConnectionClosed):
            client.recv(30)
    kind, payload = origin.requests[-1].controls[0]
    assert (kind, bool(payload), PASSWORD[:12].encode() in payload) == (frame, True, False)


def test_max_rate_tells_the_client_how_long_to_wait(gateway, origin):
    origin.forget()
    first, second = (gateway.request("GET", origin.url("rated.test")) for _ in range(2))
    assert (first.status, second.status, second.refusal) == (200, 429, "budget-exceeded")
    assert 3000 < int(second.headers["Retry-After"]) <= 3600
    assert len(origin.requests) == 1


@pytest.mark.parametrize("how", ["upload", "answer", "reset", "connection"])
def test_a_client_that_gives_up_on_an_allowed_request_was_not_refused(
    gateway, origin, connect, how
):
    def refusals():
        return [r for r in gateway.records(host="api.test") if r.get("decision") == "deny"]

    before, path = len(gateway.records()), f"/stall?{how}"
    http2 = how in ("reset", "connection")
    client = connect(origin.port, host="api.test", alpn=["h2"] if http2 else None)
    if how == "upload":
        client.send(head(f"PUT {path}", "Content-Length: 100", host="api.test") + b"a part")
    elif how == "answer":
        client.send(head(f"GET {path}", host="api.test"))
        wait_for(lambda: origin.requests)
    else:
        streams, pseudo = H2Peer(client, client=True), {":method": "GET", ":scheme": "https"}
        for stream in range(1, 46, 2):
            fields = pseudo | {":authority": "api.test", ":path": path}
            streams.h2.send_headers(stream, list(fields.items()), end_stream=True)
            if how == "reset":
                streams.h2.reset_stream(stream, ErrorCodes.CANCEL)
        streams.flush()
    client.sock.shutdown(socket.SHUT_WR)

    def endings():
        recent = gateway.records()[before:]
        ids = {record["id"] for record in recent if record.get("query") == how}
        return [record for record in recent if record.get("id") in ids and record.get("error")]

    wait_for(lambda: refusals() or len(endings()) == (23 if http2 else 1))
    assert refusals() == []
