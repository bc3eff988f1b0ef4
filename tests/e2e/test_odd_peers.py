"""Honest but unusual clients and origins, and unlucky timing, against the real gateway."""

import base64
import gzip
import http.client
import secrets
import socket
from contextlib import closing, suppress

import pytest
from h2.events import PingAckReceived
from websockets.exceptions import ConnectionClosed

from tests.addons.engine.peers import OK, H2Peer, Peer
from tests.addons.engine.peers import Origin as ScriptedOrigin
from tests.support.routes import Reply
from tests.support.waiting import wait_for

REAL = f"shop_{secrets.token_hex(20)}"
TEXT = b"plain words\n" * 1000


@pytest.fixture(scope="module")
def scripted():
    with closing(ScriptedOrigin(tls=False)) as running:
        yield running


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin, scripted):
    origin = shared_origin
    plain = [f"http://api.test:{port}" for port in (origin.plain_port, scripted.port)]
    policy = {
        "allow": [f"api.test:{origin.port}", *plain],
        "credentials": {"TOKEN": {"hosts": ["api.test"]}},
    }
    with shared_proxy(policy, env={"TOKEN": REAL}) as running:
        yield running
    assert not running.records(reason="internal-error")
    assert REAL[5:] not in running.log + running.stderr


@pytest.fixture
def login(gateway):
    return {"Authorization": f"Bearer {gateway.dummy('TOKEN')}"}


def head(port, path="/", method="GET", version="1.1"):
    return f"{method} http://api.test:{port}{path} HTTP/{version}\r\n\r\n".encode()


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_client_that_half_closes_as_nc_does_gets_its_whole_answer(gateway, origin, version):
    origin.routes["/long"] = lambda _: Reply(TEXT * 100)
    with closing(Peer.connect(gateway.address)) as client:
        client.send(head(origin.plain_port, "/long", version=version))
        client.sock.shutdown(socket.SHUT_WR)
        assert client.rest().endswith(b"\r\n\r\n" + TEXT * 100)
    assert gateway.records("response")[-1]["error"] is None


@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2"])
def test_empty_posts_bodiless_answers_and_large_headers_pass(gateway, origin, version):
    def status(path, *flags):
        url = origin.url("api.test", path)
        return gateway.curl(version, "-o", "/dev/null", "-w", "%{http_code}", *flags, url).stdout

    origin.routes["/empty"] = lambda request: Reply(status=int(request.query["code"]))
    assert status("/", "-X", "POST") == status("/", "-d", "") == status("/", "-I") == "200"
    assert [status(f"/empty?code={code}") for code in (204, 304)] == ["204", "304"]
    assert status("/", "-H", "X-Note: " + "plain words " * 1200) == "200"


@pytest.mark.parametrize(("method", "times"), [("GET", 2), ("POST", 1)])
def test_an_origin_gets_a_request_as_often_as_the_log_says(gateway, scripted, method, times):
    with closing(Peer.connect(gateway.address)) as client:
        client.send(head(scripted.port))
        server = scripted.accept()
        server.head()
        server.send(OK)
        client.reply()
        client.send(head(scripted.port, "/twice", method))
        server.head()
        server.close()
        if times == 2:
            server = scripted.accept()
            server.head()
            server.send(OK.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        assert client.head()[9:12] == (b"200" if times == 2 else b"502")
    assert len(gateway.records("request", path="/twice", method=method)) == times


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (b"HTTP/1.1 103 Early Hints\r\nLink: %s\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", 103),
        (b"HTTP/1.1 302 %s\r\nLocation: /?key=%s\r\n%s: x\r\nContent-Length: 0\r\n\r\n", 302),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: %s\r\n\r\n", 200),
        (b"HTTP/1.1 200 OK\r\nX %s: 1\r\nContent-Length: 0\r\n\r\n", 200),
        (b"HTTP/1.1 200 OK\r\nContent-Length: %s\r\n\r\n", 502),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: %s\r\n\r\n", 502),
        (b"%s\r\n\r\n", 502),
    ],
)
def test_no_part_of_an_odd_reply_carries_a_credential_in(gateway, scripted, reply, status):
    with closing(Peer.connect(gateway.address)) as client:
        client.send(head(scripted.port, version="1.1")[:-2] + b"Connection: close\r\n\r\n")
        server = scripted.accept()
        server.head()
        server.send(reply.replace(b"%s", REAL.encode())).close()
        got = client.rest()
    assert (int(got[9:12]), REAL[5:].encode() in got) == (status, False)


def test_an_echo_in_wrapped_base64_returns_the_dummy(gateway, origin, login):
    origin.routes["/wrapped"] = lambda request: Reply(
        base64.encodebytes(b"." * 30 + request.header("authorization").encode())
    )
    body = gateway.request("GET", origin.url("api.test", "/wrapped"), login).body
    assert base64.b64decode(body).decode() == "." * 30 + login["Authorization"]


def test_an_echo_that_is_compressed_without_saying_so_is_withheld(gateway, origin, login):
    origin.routes["/packed"] = lambda request: Reply(
        gzip.compress(request.header(request.query["echo"]).encode())
    )
    other = gateway.request("GET", origin.url("api.test", "/packed?echo=host"), login)
    assert gzip.decompress(other.body).startswith(b"api.test")
    with pytest.raises(http.client.IncompleteRead) as cut:
        gateway.request("GET", origin.url("api.test", "/packed?echo=authorization"), login)
    assert cut.value.partial == b""
    assert gateway.records("response")[-1]["reason"] == "uninspectable"


def test_a_dummy_in_a_proxy_login_inside_a_tunnel_is_a_leak(gateway, origin):
    headers = {"Proxy-Authorization": gateway.dummy("TOKEN")}
    assert gateway.request("GET", origin.url("api.test"), headers).refusal == "leak"


def test_a_stream_that_is_reset_as_it_is_sent_keeps_its_record(gateway, origin):
    with closing(gateway.tls("api.test", origin.port, alpn=["h2"])) as connection:
        client = H2Peer(Peer(connection), client=True)
        pseudo = {"method": "POST", "scheme": "https", "authority": "api.test", "path": "/gone"}
        client.h2.send_headers(1, [(f":{name}", value) for name, value in pseudo.items()])
        client.h2.send_data(1, TEXT + gateway.dummy("TOKEN").encode())
        client.h2.reset_stream(1)
        client.h2.ping(b"12345678")
        client.flush()
        client.expect(PingAckReceived)
        assert gateway.wait_for_record("request", path="/gone")["findings"]
    assert origin.received_nothing()


def test_a_websocket_leak_that_stops_the_run_is_recorded_as_a_leak(proxy, origin):
    policy = {
        "allow": [f"api.test:{origin.port}"],
        "credentials": {"TOKEN": {"hosts": ["api.test"]}},
        "leaks": {"action": "stop"},
    }
    gateway = proxy(policy, env={"TOKEN": REAL})
    with gateway.websocket(origin.url("api.test", scheme="wss")) as client:
        client.send(TEXT + gateway.dummy("TOKEN").encode())
        with suppress(ConnectionClosed):
            client.recv(60)
        assert client.close_code == 1008
    wait_for(lambda: gateway.process.poll() == 123)
    assert gateway.records("response")[0]["reason"] == "leak"
    assert origin.requests[0].messages == []
