"""A sender whose reader has stopped is stopped too, long before all that it has is taken."""

import threading
from contextlib import suppress

import pytest
from h2.events import RequestReceived
from wsproto.frame_protocol import FrameProtocol

from egress.gateway.wire import Target
from tests.addons.engine.peers import GET, post
from tests.addons.engine.rig import settled
from tests.addons.engine.test_websocket import AGREE, ASK

PIECE = bytes(1 << 16)
TOTAL = 1 << 30
# Mostly the kernel's own buffers, on up to four sockets.
BOUND = 48 << 20
LENGTH = b"Content-Length: %d" % TOTAL


def taken(send, piece=PIECE):
    sent = [0]

    def flood():
        with suppress(OSError, EOFError, ValueError):
            while sent[0] < 2 * BOUND:
                send(piece)
                sent[0] += len(piece)

    threading.Thread(target=flood, daemon=True).start()
    return settled(lambda: sent[0])


def start_request(rig, version, upload):
    """Gives the function that sends more of the body."""
    if version == 1:
        return rig.https().send(post(LENGTH) if upload else GET).send
    client = rig.http2()
    stream = client.request("POST" if upload else "GET", end=not upload)
    return lambda data: client.send(stream, data)


PAIRINGS = [(1, "far"), (2, "far"), (2, "far2")]


@pytest.mark.parametrize(("version", "kind"), PAIRINGS)
def test_a_download_waits_for_its_reader(rig, request, version, kind):
    far = request.getfixturevalue(kind)
    start_request(rig, version, upload=False)
    if kind == "far":
        send = far.accept().send(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n" % LENGTH).send
        assert taken(send) < BOUND
    else:
        server = far.accept_http2()
        stream = server.expect(RequestReceived).stream_id
        server.head(stream, [(":status", "200")])
        assert taken(lambda data: server.send(stream, data)) < BOUND


def test_a_download_waits_for_a_reader_that_opens_its_window_and_reads_nothing(rig, far):
    client = rig.http2()
    stream = client.request()
    for which in (None, stream):
        client.h2.increment_flow_control_window(TOTAL, which)
    client.flush()
    assert taken(far.accept().send(b"HTTP/1.1 200 OK\r\n\r\n").send) < BOUND


@pytest.mark.parametrize(("version", "kind"), PAIRINGS)
def test_an_upload_waits_for_the_origin(rig, request, version, kind):
    request.getfixturevalue(kind)
    assert taken(start_request(rig, version, upload=True)) < BOUND


@pytest.mark.parametrize("version", [1, 2])
def test_an_upload_waits_for_a_stalled_handshake(rig, make_far, version):
    rig.gateway.target = Target("origin.test", make_far(tls=False).port, True, "127.0.0.1")
    assert taken(start_request(rig, version, upload=True)) < BOUND


def test_pipelined_requests_wait_for_their_turn(rig, far):
    assert taken(rig.https().send, GET * 2000) < BOUND


def test_a_relay_waits(rig, make_far):
    far = rig.route_to(make_far(tls=False))
    rig.gateway.relayed = {b"origin.test": "tcp"}
    assert max(taken(rig.tunnel().send), taken(far.accept().send)) < BOUND


def test_a_websocket_waits(rig, far):
    client = rig.https().send(ASK)
    far.accept().send(AGREE)
    client.head()
    assert taken(client.send, bytes(FrameProtocol(True, []).send_data(PIECE))) < BOUND
