import asyncio
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from h2.events import RequestReceived
from msgspec.structs import replace

from egress.addons.engine import dial, origin_stream, pool
from egress.addons.engine.authority import Authority
from egress.addons.engine.fields import end_to_end
from egress.addons.engine.limits import MAX_CERTIFICATES
from egress.gateway.wire import Dropped, Target, UpstreamFailure
from tests.addons.engine.peers import GET, OK, post
from tests.addons.engine.rig import answer, eventually

POST = post(b"Content-Length: 2") + b"hi"


def exchange(client, far, server=None, request=GET):
    client.send(request)
    server = server or far.accept()
    server.exactly(len(request))
    server.send(OK)
    assert client.reply()[1] == b"ok"
    return server


@pytest.mark.parametrize(
    "host", ["origin.test", "a_b.test", "x" * 63 + ".test", "192.0.2.1", "::1"]
)
def test_the_runs_certificates_pass_strict_checks(rig, host):
    client = rig.tunnel(f"[{host}]:443" if ":" in host else f"{host}:443")
    leaf = client.secure(rig.ready.ca_pem, host).sock.getpeercert(binary_form=True)
    assert isinstance(x509.load_der_x509_certificate(leaf).public_key(), ec.EllipticCurvePublicKey)


def test_certificates_are_kept_in_bounded_number():
    authority = Authority("test")
    for number in range(MAX_CERTIFICATES + 5):
        authority.context_for(f"{number}.test")
    assert len(authority._contexts) == MAX_CERTIFICATES
    assert "PRIVATE" not in authority.pem


def test_no_certificate_runs_out_in_a_run_of_years(monkeypatch):
    authority, issued, start = Authority("test"), [], datetime.now(UTC)
    issue = authority._issue
    monkeypatch.setattr(authority, "_issue", lambda host: issued.append(issue(host)) or issued[-1])
    for days in range(0, 3000, 30):
        now = start + timedelta(days=days)
        monkeypatch.setattr("egress.addons.engine.authority._now", lambda now=now: now)
        authority.context_for("api.test")
        for pem in (issued[-1], authority.pem.encode()):
            assert x509.load_pem_x509_certificate(pem).not_valid_after_utc > now + timedelta(
                days=30
            )
    assert len(issued) < 20


@pytest.mark.parametrize("flaw", [{"name": "other.test"}, {"authority": Authority("stranger")}])
def test_an_origin_with_a_wrong_certificate_gets_nothing(rig, make_far, flaw):
    far = rig.route_to(make_far(**flaw))
    head, body = rig.https().send(GET).reply()
    assert (head[9:12], b"certificate is not trusted" in body) == (b"502", True)
    assert (far.connections, far.handshakes) == (1, 0)


def test_the_environment_adds_no_trust_and_logs_no_key(make_rig, make_far, monkeypatch, tmp_path):
    stranger = Authority("stranger")
    (tmp_path / "ca.pem").write_text(stranger.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    for name in ("SSLKEYLOGFILE", "MITMPROXY_SSLKEYLOGFILE"):
        monkeypatch.setenv(name, str(tmp_path / "keys"))
    rig = make_rig().start()
    rig.route_to(make_far(authority=stranger))
    client, context = rig.tunnel(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=rig.ready.ca_pem)
    client.sock = context.wrap_socket(client.sock, server_hostname="origin.test")
    assert client.send(GET).head().startswith(b"HTTP/1.1 502")
    assert not (tmp_path / "keys").exists()


def test_the_clients_alpn_text_does_not_reach_the_origin(rig, far):
    exchange(rig.https(alpn=("secret-text", "http/1.1")), far)
    assert b"http/1.1" in far.hellos[0]
    assert b"secret-text" not in far.hellos[0]


def test_an_http1_client_reaches_an_origin_that_speaks_only_http2(rig, far2, monkeypatch):
    connect = dial.Dialler.connect

    async def insisting(self, target, *, protocols, **options):
        # Python's own server cannot send the alert with which such an origin answers.
        if "h2" not in protocols:
            raise dial.ProtocolRejected("no application protocol")
        return await connect(self, target, protocols=protocols, **options)

    monkeypatch.setattr(dial.Dialler, "connect", insisting)
    client = rig.https().send(POST)
    server = far2.accept_http2()
    stream = server.expect(RequestReceived).stream_id
    assert server.body(stream) == b"hi"
    server.head(stream, [(":status", "200")])
    server.send(stream, b"ok", end=True)
    assert client.reply() == (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"ok")


def test_a_name_is_never_looked_up(rig, far):
    rig.gateway.target = Target("origin.test", far.port, True, "localhost")
    assert (rig.https().send(GET).rest(), far.connections) == (b"", 0)


def test_one_connection_serves_many_requests_and_clients_but_no_other_name(rig, far):
    server = None
    for _ in range(4):
        client = rig.https()
        server = exchange(client, far, exchange(client, far, server))
    assert far.connections == 1
    rig.gateway.target = replace(rig.gateway.target, host="other.test")
    assert b"certificate is not trusted" in client.send(GET).reply()[1]


def test_a_kept_connection_that_the_origin_closed_or_spoke_on_is_not_used(rig, far):
    client = rig.https()
    server = exchange(client, far)
    server.sock.shutdown(socket.SHUT_WR)
    server.rest()
    server = exchange(client, far, request=POST)
    assert server.send(OK).rest() == b""
    exchange(client, far, request=POST)
    assert far.connections == 3


@pytest.mark.parametrize(("said", "kind"), [(b"", Dropped), (b"HTTP/1.1 2", UpstreamFailure)])
def test_the_engine_reports_a_dropped_kept_connection_and_repeats_nothing(rig, far, said, kind):
    client = rig.https()
    server = exchange(client, far)
    client.send(GET)
    server.head()
    server.send(said).close()
    assert (client.head()[9:12], far.connections) == (b"502", 1)
    assert type(rig.gateway.failures[0]) is kind


@pytest.mark.parametrize("body", [0, 40_000_000], ids=["answering", "reading"])
def test_an_origin_that_stalls_after_its_handshake_is_a_timeout(rig, far, monkeypatch, body):
    monkeypatch.setattr(origin_stream, "ANSWER_SECONDS", 0.3)
    client = rig.https().send(post(b"Content-Length: %d" % body) + bytes(body))
    head, text = client.reply()
    assert (head[9:12], text.endswith(b"no answer within 0.3 seconds")) == (b"504", True)


def test_neither_a_slow_client_nor_a_silent_stream_is_timed_out(rig, far, monkeypatch):
    monkeypatch.setattr(origin_stream, "ANSWER_SECONDS", 1)
    client = rig.https().send(POST[:-1])
    server = far.accept()
    time.sleep(1.2)
    client.send(POST[-1:])
    server.reply()
    server.send(OK[:-1])
    time.sleep(1.2)
    server.send(OK[-1:])
    assert client.reply()[1] == b"ok"


def test_a_post_does_not_risk_a_connection_that_has_been_idle(rig, far, monkeypatch):
    monkeypatch.setattr(pool, "FRESH_SECONDS", 0)
    client = rig.https()
    exchange(client, far)
    exchange(client, far, request=POST)
    assert far.connections == 2


@pytest.mark.parametrize("limit", [("IDLE_SECONDS", 0.05), ("MAX_IDLE_ORIGINS", 0)])
def test_idle_connections_are_closed(rig, far, monkeypatch, limit):
    monkeypatch.setattr(pool, *limit)
    assert exchange(rig.https(), far).rest() == b""


def test_an_origin_that_never_shakes_hands_is_a_timeout(rig, make_far, monkeypatch):
    monkeypatch.setattr(dial, "CONNECT_SECONDS", 0.2)
    rig.gateway.target = Target("origin.test", make_far(tls=False).port, True, "127.0.0.1")
    assert rig.https().send(GET).head().startswith(b"HTTP/1.1 504")


def test_a_closed_port_is_a_failure_that_says_so(rig, far):
    far.close()
    assert rig.https().send(GET).reply()[1].endswith(b": connection refused")


def test_an_exchange_that_the_gateway_leaves_open_is_broken_off(rig, far):
    leave = asyncio.Event()

    async def carry(client):
        origin = await client.dial(rig.gateway.target, b"POST", b"/", ((b"Host", b"x"),), True)
        await origin.write(b"part")
        await leave.wait()
        await answer(client, 403, b"no")

    rig.gateway.carry = carry
    client = rig.https().send(GET)
    server = far.accept()
    server.until(b"part\r\n")
    rig.loop.call_soon_threadsafe(leave.set)
    assert (client.reply()[1], server.rest()) == (b"no", b"")
    eventually(lambda: not rig.engine._acceptor._shared.pool._sessions)


@pytest.mark.parametrize("body", [b"h", b"hi", b"hi" + GET], ids=["short", "right", "long"])
def test_the_gateway_itself_cannot_send_a_body_that_belies_its_length(rig, far, body):
    async def carry(client):
        fields = ((b"Host", b"origin.test"), (b"Content-Length", b"2"))
        origin = await client.dial(rig.gateway.target, b"POST", b"/", fields, True)
        await client.read()
        await origin.write(body)
        origin.end()
        await answer(client, 200)

    rig.gateway.carry = carry
    client, server = rig.https().send(POST[:-2]), far.accept()
    server.head()
    status = client.send(b"go").head()[9:12]
    if body == b"hi":
        assert (status, server.exactly(2)) == (b"200", body)
    else:
        assert (status, b"hi" in server.rest()) == (b"502", False)


@pytest.mark.parametrize("lengths", [[b"2", b"2"], [b"2", b"3"], [b"+2"]])
def test_a_length_is_passed_on_only_if_it_reads_one_way(lengths):
    fields = tuple((b"Content-Length", length) for length in lengths)
    if set(lengths) == {b"2"}:
        assert end_to_end(fields) == ([fields[0]], 2)
    else:
        with pytest.raises(ValueError, match="Content-Length is malformed"):
            end_to_end(fields)
