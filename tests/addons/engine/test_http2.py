import subprocess

import pytest
from h2.errors import ErrorCodes
from h2.events import (
    DataReceived,
    InformationalResponseReceived,
    RemoteSettingsChanged,
    RequestReceived,
    ResponseReceived,
    StreamReset,
    TrailersReceived,
)
from hyperframe.frame import GoAwayFrame

from tests.addons.engine.peers import GET, OK
from tests.addons.engine.rig import answer

GRPC = [("content-type", "application/grpc"), ("te", "trailers")]
SUCCESS = [(":status", "200")]


def test_an_upload_of_unknown_length_reaches_an_http1_origin_as_one_request(rig, far):
    client, upload = rig.http2(), GET * 30_000
    stream = client.request("POST", [("cookie", "a=1"), ("cookie", "b=2")], end=False)
    server = far.accept()
    head = server.head()
    assert b"Transfer-Encoding: chunked" in head
    assert b"cookie: a=1; b=2" in head
    client.send(stream, upload, end=True)
    assert server.chunks()[0] == upload
    server.send(OK)
    assert (client.status(stream), client.body(stream)) == (200, b"ok")


@pytest.mark.parametrize("body", [b"a", b"abc" + GET], ids=["short", "long"])
def test_a_body_that_belies_its_length_never_arrives_whole(rig, far, body):
    client = rig.http2()
    stream = client.request("POST", [("content-length", "3")], end=False)
    server = far.accept()
    server.head()
    client.send(stream, body, end=True)
    client.expect(StreamReset, stream)
    assert len(server.rest()) < 3


@pytest.mark.parametrize(
    "options",
    [
        {"fields": [("x", "a\r\nInjected: 1")]},
        {"fields": [("x y", "a")]},
        {"fields": [(":path", "/again")]},
        {"fields": [("content-length", "5")]},
        {"path": "/ HTTP/1.1\r\nInjected: 1\r\nX:"},
        {"method": "GET /other"},
    ],
    ids=["value", "name", "pseudo", "length", "path", "method"],
)
def test_what_would_read_differently_as_http1_is_never_sent(rig, far, options):
    client = rig.http2()
    assert client.status(client.request(**options)) == 502
    assert (far.connections, len(rig.gateway.requests)) == (0, 1)


def test_a_two_way_stream_takes_turns_and_ends_with_trailers(rig, far2):
    client = rig.http2()
    stream = client.request("POST", GRPC, end=False)
    server = far2.accept_http2()
    request = server.expect(RequestReceived)
    assert {(b"te", b"trailers"), (b":authority", b"origin.test")} < set(request.headers)
    server.head(request.stream_id, SUCCESS)
    assert client.status(stream) == 200
    for word in (b"one", b"two"):
        client.send(stream, word)
        server.send(request.stream_id, server.expect(DataReceived).data.upper())
        assert client.expect(DataReceived).data == word.upper()
    client.head(stream, [("up", "1")], end=True)
    assert server.expect(TrailersReceived).headers == [(b"up", b"1")]
    server.head(request.stream_id, [("grpc-status", "0")], end=True)
    assert client.expect(TrailersReceived).headers == [(b"grpc-status", b"0")]


def test_a_reply_of_trailers_alone_stays_one_frame(rig, far2):
    client = rig.http2()
    client.request("POST", GRPC, end=False)
    server = far2.accept_http2()
    server.head(server.expect(RequestReceived).stream_id, [*SUCCESS, ("grpc-status", "5")], True)
    response = client.expect(ResponseReceived)
    assert response.stream_ended
    assert (b"grpc-status", b"5") in response.headers


def test_streams_share_one_connection_and_a_stuck_one_holds_up_no_other(rig, far2):
    client = rig.http2(acknowledges=False)
    client.h2.increment_flow_control_window(1 << 24)
    stuck, quick = client.request(path="/stuck"), client.request(path="/quick")
    server = far2.accept_http2()
    requests = [server.expect(RequestReceived) for _ in range(2)]
    ids = {dict(request.headers)[b":path"]: request.stream_id for request in requests}
    for path, body in ((b"/stuck", bytes(500_000)), (b"/quick", b"ok")):
        server.head(ids[path], SUCCESS)
        server.send(ids[path], body, end=True)
    assert client.body(quick) == b"ok"
    client.h2.increment_flow_control_window(1 << 20, stuck)
    client.flush()
    assert (len(client.body(stuck)), far2.connections) == (500_000, 1)


def test_the_clients_settings_pings_and_priorities_stop_at_the_gateway(rig, far2):
    client = rig.http2()
    client.h2.update_settings({0x4242: 0x53454352})
    client.h2.ping(b"SECRET!!")
    stream = client.request()
    client.h2.prioritize(stream, weight=83)
    client.flush()
    server = far2.accept_http2()
    server.head(server.expect(RequestReceived).stream_id, SUCCESS, end=True)
    assert client.status(stream) == 200
    client.request()
    server.expect(RequestReceived)
    assert 0x4242 not in server.expect(RemoteSettingsChanged).changed_settings
    kinds = {type(event).__name__ for event in server.events}
    assert kinds <= {"SettingsAcknowledged", "StreamEnded", "WindowUpdated"}


def test_a_reset_cancels_the_request_upstream_without_its_code(rig, far2):
    client = rig.http2()
    stream = client.request()
    server = far2.accept_http2()
    server.expect(RequestReceived)
    client.h2.reset_stream(stream, 0x53454352)
    client.flush()
    assert server.expect(StreamReset).error_code == ErrorCodes.CANCEL


def test_a_goaway_lets_begun_streams_finish_and_the_others_fail_as_unprocessed(rig, far2):
    client = rig.http2()
    begun = client.request()
    server = far2.accept_http2()
    first = server.expect(RequestReceived).stream_id
    late = client.request("POST", end=False)
    client.send(late, b"body", end=True)
    server.body(server.expect(RequestReceived).stream_id)
    server.peer.send(GoAwayFrame(last_stream_id=first).serialize())
    server.head(first, SUCCESS, end=True)
    assert (client.status(begun), client.status(late)) == (200, 502)
    assert rig.gateway.failures[0].unprocessed
    client.request()
    far2.accept_http2().expect(RequestReceived)


def test_a_get_that_ends_with_an_empty_frame_has_no_body(rig, far2):
    client = rig.http2()
    pseudo = {"method": "GET", "scheme": "https", "authority": "origin.test", "path": "/"}
    client.h2.send_headers(1, [(f":{name}", value) for name, value in pseudo.items()])
    client.send(1, b"", end=True)
    assert far2.accept_http2().expect(RequestReceived).stream_ended
    assert not rig.gateway.requests[0].has_body


def test_a_failure_does_not_quote_what_the_origin_sent(rig, far2):
    client = rig.http2()
    stream = client.request()
    server = far2.accept_http2()
    server.head(server.expect(RequestReceived).stream_id, [*SUCCESS, (":echo", "secret")])
    assert client.status(stream) == 502
    assert b"secret" not in client.body(stream)


def test_a_client_that_waits_is_told_to_continue(rig, far2):
    client = rig.http2()
    client.request("POST", [("expect", "100-continue")], end=False)
    server = far2.accept_http2()
    server.head(server.expect(RequestReceived).stream_id, [(":status", "100")])
    assert client.expect(InformationalResponseReceived).headers == [(b":status", b"100")]


def test_an_upload_that_was_refused_may_go_on_or_stop_short(rig):
    rig.gateway.carry = lambda client: answer(client, 403, b"no")
    client = rig.http2()
    stream = client.request("POST", [("content-length", str(8 << 20))], end=False)
    client.send(stream, bytes(2 << 20), end=True)
    assert (client.status(stream), client.body(stream)) == (403, b"no")
    assert client.status(client.request()) == 403


@pytest.mark.parametrize("status", [200, 403])
def test_curl_does_not_hang_on_an_answer_in_the_middle_of_its_upload(rig, tmp_path, status):
    async def carry(client):
        await client.read()
        await answer(client, status, b"no")

    rig.gateway.carry = carry
    (tmp_path / "ca.pem").write_text(rig.ready.ca_pem)
    proxy = [
        "--proxy",
        f"127.0.0.1:{rig.ready.port}",
        "--noproxy",
        "",
        "--cacert",
        tmp_path / "ca.pem",
    ]
    command = ["curl", "-sS", "--http2", "-m", "20", "-T", "-", *proxy, "https://origin.test/"]
    done = subprocess.run(command, input=bytes(8 << 20), capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"no")


def test_an_upload_that_was_refused_is_stopped_in_the_end(rig, monkeypatch):
    monkeypatch.setattr("egress.addons.engine.client_stream.LINGER_SECONDS", 0.05)
    rig.gateway.carry = lambda client: answer(client, 403, b"no")
    client = rig.http2()
    client.request("POST", end=False)
    assert client.expect(StreamReset).error_code == ErrorCodes.NO_ERROR


def test_finished_streams_are_forgotten_on_both_sides(rig, far2):
    layers = set()

    async def carry(client, passing=rig.gateway.carry):
        await passing(client)
        layers.update((client.session.layer, client._origin.session.layer))

    rig.gateway.carry = carry
    client, server = rig.http2(), None
    for _ in range(20):
        stream = client.request()
        server = server or far2.accept_http2()
        server.head(server.expect(RequestReceived).stream_id, SUCCESS, end=True)
        client.status(stream)
    assert len(layers) == 2
    for layer in layers:
        assert max(len(layer.streams), len(layer.h2_conn.streams)) <= 2
        assert not getattr(layer, "our_stream_id", None)
