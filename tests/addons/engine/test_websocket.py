from collections import deque

import pytest
from wsproto.frame_protocol import FrameProtocol, Opcode

from egress.addons.engine.limits import MESSAGE_PART
from egress.gateway.wire import Response
from tests.addons.engine.peers import GET

UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
ASK = GET[:-2] + UPGRADE + b"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
AGREE = b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE + b"\r\n"


class Side:
    def __init__(self, peer, client):
        self.peer = peer
        self.frames = FrameProtocol(client, [])
        self.wire = b""
        self._ready = deque()

    def send(self, *frames):
        self.peer.send(b"".join(frames))

    def next(self):
        while not self._ready:
            data = self.peer.some()
            assert data
            self.wire += data
            self.frames.receive_bytes(data)
            self._ready += self.frames.received_frames()
        return self._ready.popleft()


@pytest.fixture
def sides(rig, far):
    client = Side(rig.https().send(ASK), client=True)
    server = Side(far.accept(), client=False)
    assert server.peer.head() == GET[:-2] + UPGRADE + b"\r\n"
    server.send(AGREE, server.frames.send_data("welcome"))
    assert client.peer.head() == AGREE
    assert client.next().payload == "welcome"
    return client, server


def test_messages_pings_pongs_and_close_reasons_cross(sides):
    client, server = sides
    frames = client.frames
    client.send(frames.ping(b"there?"), frames.pong(b"here"), frames.send_data(b"\0\xff"))
    client.send(frames.send_data("é", fin=False), frames.send_data("è"), frames.close(4000, "bye"))
    assert [(frame.opcode, frame.payload) for frame in (server.next() for _ in range(5))] == [
        (Opcode.PING, b"there?"),
        (Opcode.PONG, b"here"),
        (Opcode.BINARY, b"\0\xff"),
        (Opcode.TEXT, "éè"),
        (Opcode.CLOSE, (4000, "bye")),
    ]


def test_a_long_message_is_handed_on_before_it_ends(sides):
    client, server = sides
    text = "€" * (MESSAGE_PART // 2)
    client.send(client.frames.send_data(text, fin=False))
    received = server.next().payload
    client.send(client.frames.send_data("!"))
    while not received.endswith("!"):
        received += server.next().payload
    assert received == text + "!"


def test_last_messages_arrive_although_their_sender_has_gone(sides):
    client, server = sides
    client.send(*(client.frames.send_data(str(number)) for number in range(500)))
    client.peer.close()
    assert [server.next().payload for _ in range(500)] == [str(number) for number in range(500)]
    assert server.peer.rest() == b""


def test_bytes_that_are_no_frame_are_not_relayed(sides):
    client, server = sides
    client.send(b"SSH-2.0-secret\r\n")
    assert server.next().payload == (1002, "")


def test_the_gateways_close_frame_leaves_before_its_abort(rig):
    async def carry(client):
        client.respond(Response(101, b"", (), False))
        client.websocket().close(1008, "refused")
        client.abort()

    rig.gateway.carry = carry
    client = Side(rig.https().send(ASK), client=True)
    client.peer.head()
    assert client.next().payload == (1008, "refused")


def test_protocols_are_not_switched_while_a_requests_body_is_still_coming(rig):
    async def carry(client):
        client.respond(Response(101, b"", (), False))

    rig.gateway.carry = carry
    assert rig.https().send(ASK).head()[9:12] == b"101"
    unfinished = ASK[:-2] + b"Content-Length: 9\r\n\r\n"
    assert b" 101 " not in rig.https().send(unfinished).rest()
    assert "in the middle of a request" in str(rig.gateway.failures[0])
