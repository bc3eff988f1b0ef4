"""One side of a WebSocket. Frames are taken apart and made anew, so only their content crosses."""

import codecs
from collections import deque

from wsproto.frame_protocol import CloseReason, FrameProtocol, Opcode, ParseFailed

from egress.gateway.wire import ClientGone, Close, Frame, Message, Ping, UpstreamFailure

from .limits import MESSAGE_PART
from .session import MessageStream

# RFC 6455 section 7.4: the codes that may be sent.
_SENDABLE = frozenset([*range(1000, 1004), *range(1007, 1015), *range(3000, 5000)])
_LONGEST_PING = 125


class WebSocket:
    def __init__(self, exchange: MessageStream, *, toward_origin: bool) -> None:
        self._exchange = exchange
        self._frames = FrameProtocol(client=toward_origin, extensions=[])
        self._received: deque[Frame] = deque()
        self._partial = bytearray()
        self._closed = False
        self._writing = False
        # A part of a text message may end inside a character.
        self._text = codecs.getincrementaldecoder("utf-8")("replace")

    async def receive(self) -> Frame:
        while not self._received:
            try:
                data = await self._exchange.read()
            except (ClientGone, UpstreamFailure):
                data = b""
            if not data:
                return Close(int(CloseReason.ABNORMAL_CLOSURE))
            self._parse(data)
        return self._received.popleft()

    def _parse(self, data: bytes) -> None:
        self._frames.receive_bytes(data)
        try:
            for frame in self._frames.received_frames():
                payload = frame.payload
                if isinstance(payload, tuple):
                    self._received.append(Close(int(payload[0]), payload[1].encode()))
                    return
                content = payload.encode() if isinstance(payload, str) else payload
                if frame.opcode in (Opcode.PING, Opcode.PONG):
                    self._received.append(Ping(bytes(content), frame.opcode is Opcode.PONG))
                    continue
                self._partial += content
                if frame.message_finished or len(self._partial) >= MESSAGE_PART:
                    text = frame.opcode is Opcode.TEXT
                    message = Message(bytes(self._partial), text, frame.message_finished)
                    self._received.append(message)
                    self._partial.clear()
        except ParseFailed as error:
            self._received.append(Close(int(error.code)))

    async def send(self, frame: Frame) -> None:
        if self._closed:
            return
        self._closed = isinstance(frame, Close)
        self._writing = True
        await self._exchange.write(self._encoded(frame))
        self._writing = False

    def _encoded(self, frame: Frame) -> bytes:
        frames = self._frames
        if isinstance(frame, Message):
            payload = self._text.decode(frame.data, frame.final) if frame.text else frame.data
            return bytes(frames.send_data(payload, frame.final))
        if isinstance(frame, Ping):
            # Scrubbing may have made it longer.
            return bytes((frames.pong if frame.answer else frames.ping)(frame.data[:_LONGEST_PING]))
        if frame.code not in _SENDABLE:
            return bytes(frames.close())
        return bytes(frames.close(frame.code, frame.data.decode(errors="replace")))

    def close(self, code: int, reason: str = "") -> None:
        # A connection that just broke is passed on as one; so is a frame that was left half sent.
        if not (self._closed or self._writing or code == CloseReason.ABNORMAL_CLOSURE):
            self._exchange.write_now(self._encoded(Close(code, reason.encode())))
        self._closed = True
        self._exchange.abort()
