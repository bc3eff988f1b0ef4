"""One side of one HTTP exchange: a layer's events as reads, and writes as its events."""

from typing import ClassVar

from mitmproxy import http

from egress.policy.headers import Headers

from .channel import Signal
from .fields import end_to_end
from .limits import BUFFER
from .repairs.events import (
    HttpEvent,
    RequestData,
    RequestEndOfMessage,
    RequestProtocolError,
    RequestTrailers,
    ResponseData,
    ResponseEndOfMessage,
    ResponseProtocolError,
    ResponseTrailers,
)
from .session import Session

# A peer that sends a byte at a time would otherwise cost forty bytes of memory for each.
_MAX_PIECES = 512


class MessageStream:
    Data: ClassVar[type[RequestData | ResponseData]]
    Trailers: ClassVar[type[RequestTrailers | ResponseTrailers]]
    End: ClassVar[type[RequestEndOfMessage | ResponseEndOfMessage]]

    def attach(self, session: Session, stream_id: int) -> None:
        self.session = session
        self.stream_id = stream_id
        self.trailers: Headers = ()
        self.unread = 0
        self.received_all = False
        self.sent_all = False
        self.fault: str | None = None
        self._arrived = Signal()
        self._inbox: list[bytes] = []
        self._to_receive: int | None = None
        self._to_send: int | None = None
        self._last_piece = b""
        self._upgraded = False
        session.exchanges[stream_id] = self

    @property
    def sends_a_length(self) -> bool:
        return self._to_send is not None

    def error(self, fault: str) -> Exception:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError

    def progressed(self) -> None:
        """One of the two bodies is complete."""
        raise NotImplementedError

    def receive(self, event: HttpEvent) -> None:
        if isinstance(event, RequestData | ResponseData):
            self._receive_data(event.data)
        elif isinstance(event, RequestEndOfMessage | ResponseEndOfMessage):
            if self._to_receive:
                self.break_off("the body is shorter than its Content-Length")
            else:
                self.received_all = True
                self.progressed()
        elif isinstance(event, RequestTrailers | ResponseTrailers):
            self.trailers = tuple((bytes(key), bytes(text)) for key, text in event.trailers.fields)
        elif isinstance(event, RequestProtocolError | ResponseProtocolError):
            self.fail(event.message)
        self._arrived.notify()

    def _receive_data(self, data: bytes) -> None:
        if self._to_receive is not None:
            self._to_receive -= len(data)
            if self._to_receive < 0:
                self.break_off("the body is longer than its Content-Length")
                return
        if data:
            self._inbox.append(data)
            self.unread += len(data)
            if len(self._inbox) > _MAX_PIECES:
                self._inbox = [b"".join(self._inbox)]
        elif not self._inbox:
            # Padding uses up the window too.
            self.session.consumed(self.stream_id)

    def fail(self, fault: str) -> None:
        self.fault = self.fault or fault
        self.session.release(self.stream_id)
        self._arrived.notify()

    def break_off(self, fault: str) -> None:
        self.abort()
        self.fault = fault

    async def read(self) -> bytes:
        while not self._inbox:
            if self.received_all:
                return b""
            if self.fault:
                raise self.error(self.fault)
            await self._arrived.wait()
        data = b"".join(self._inbox)
        self._inbox.clear()
        self.unread = 0
        if self._upgraded or not self.received_all:
            self.session.consumed(self.stream_id)
        return data

    async def write(self, data: bytes) -> None:
        if self._to_send is not None and len(data) > self._to_send:
            self.break_off("the body is longer than its Content-Length")
        session, start = self.session, 0
        while start < len(data):
            if self.fault:
                raise self.error(self.fault)
            if session.socket.congested or (room := session.layer.window(self.stream_id)) <= 0:
                await session.socket.changed.wait()
                continue
            # HTTP/1 has no window, but a huge write must not sit in the socket's buffer whole.
            piece = data[start : start + (room if session.http2 else 2 * BUFFER)]
            start += len(piece)
            if self._to_send is not None:
                self._to_send -= len(piece)
            if self._to_send == 0:
                # With it the peer would have the whole body, and an abort would come too late.
                self._last_piece = piece
            elif self._upgraded:
                session.send(piece)
            else:
                session.feed(self.Data(self.stream_id, piece))

    def write_now(self, data: bytes) -> None:
        """A WebSocket's last frame, which cannot wait."""
        if not self.fault:
            self.session.send(data)

    def end(self, trailers: Headers = ()) -> None:
        if self.sent_all or self._upgraded:
            return
        try:
            fields = end_to_end(trailers)[0] if trailers else None
        except ValueError as error:
            self.break_off(str(error))
        if self._to_send:
            self.break_off("the body is shorter than its Content-Length")
        if self.fault:
            raise self.error(self.fault)
        session = self.session
        self.sent_all = True
        if self._last_piece:
            session.feed(self.Data(self.stream_id, self._last_piece))
            self._last_piece = b""
        if fields:
            lower = http.Headers((name.lower(), value) for name, value in fields)
            session.feed(self.Trailers(self.stream_id, lower))
        session.feed(self.End(self.stream_id))
        session.flush()
        self.progressed()
