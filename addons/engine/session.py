"""Drives one of mitmproxy's HTTP layers over one channel.

The layers only turn bytes into events and events into bytes. No client's layer is joined to an
origin's, so nothing is forwarded unless the gateway reads it from one and writes it to the other.
"""

import asyncio
from typing import ClassVar

from mitmproxy import http
from mitmproxy.proxy import events
from mitmproxy.proxy.commands import CloseConnection, Log, SendData
from mitmproxy.proxy.layers.http import (
    HttpEvent,
    ReceiveHttp,
    RequestData,
    RequestEndOfMessage,
    RequestProtocolError,
    RequestTrailers,
    ResponseData,
    ResponseEndOfMessage,
    ResponseProtocolError,
    ResponseTrailers,
)

from egress.policy.headers import Headers

from .channel import Channel, Signal
from .fields import end_to_end
from .limits import BUFFER, MAX_BACKLOG
from .repairs.base import UnreadableMessage
from .repairs.http1 import Http1Client, Http1Server
from .repairs.http2 import Http2Client, Http2Server
from .tls import RECORD, describe

# A peer that sends a byte at a time would otherwise cost forty bytes of memory for each.
_MAX_PIECES = 512


class Session:
    def __init__(
        self, channel: Channel, layer: Http1Server | Http1Client | Http2Server | Http2Client
    ) -> None:
        self.channel = channel
        self.socket = channel.socket
        self.layer = layer
        self.http2 = isinstance(layer, Http2Server | Http2Client)
        self.exchanges: dict[int, MessageStream] = {}
        self.closed = False
        self.writes = 0
        self._output: list[bytes] = []
        self._output_size = 0
        self.feed(events.Start())

    async def run(self) -> None:
        """Until the connection ends, or is handed over to another protocol."""
        try:
            while not self.closed and (data := await self.channel.read()):
                self.take_in(data)
                while self._crowded() and not (self.closed or self.socket.lost):
                    await self.socket.changed.wait()
            await self.input_ended()
            self.feed(events.ConnectionClosed(self.layer.conn))
            self.close("it closed the connection")
        except OSError as error:
            self.close(describe(error))
        finally:
            self.reset("the gateway failed")

    async def input_ended(self) -> None:
        """The connection is closed once this returns."""

    def feed(self, event: events.Event) -> None:
        if self.closed:
            return
        closing = False
        # The layer is run to its end first, since acting on a command may feed it again.
        for command in list(self.layer.handle_event(event)):
            if isinstance(command, SendData):
                self.send(command.data)
            elif isinstance(command, ReceiveHttp):
                self.receive(command.event)
            elif isinstance(command, UnreadableMessage):
                self.unreadable(command)
            elif isinstance(command, CloseConnection):
                closing = True
            elif not isinstance(command, Log):
                raise TypeError(f"a layer asked for {type(command).__name__}")
        if closing:
            self.close("it closed the connection")

    def receive(self, event: HttpEvent) -> None:
        if exchange := self.exchanges.get(event.stream_id):
            exchange.receive(event)
        else:
            self.consumed(event.stream_id)

    def unreadable(self, fault: UnreadableMessage) -> None:
        raise NotImplementedError

    def take_in(self, data: bytes) -> None:
        self.feed(events.DataReceived(self.layer.conn, data))
        if self.http2:
            # A window may have opened.
            self.socket.changed.notify()

    def send(self, data: bytes) -> None:
        """Small writes of one turn of the loop leave together, as one record and one packet."""
        if not self._output and len(data) < RECORD:
            asyncio.get_running_loop().call_soon(self.flush)
        self._output.append(data)
        self._output_size += len(data)
        if self._output_size >= RECORD:
            self.flush()

    def flush(self) -> None:
        if self._output:
            data = b"".join(self._output)
            self._output.clear()
            self._output_size = 0
            self.writes += 1
            self.channel.write(data)

    def consumed(self, stream_id: int) -> None:
        """An exchange has nothing left to read."""
        if self.closed:
            return
        if isinstance(self.layer, Http2Server | Http2Client):
            if data := self.layer.consumed(stream_id):
                self.send(data)
        else:
            self.socket.changed.notify()

    def release(self, stream_id: int) -> None:
        self.exchanges.pop(stream_id, None)
        self.layer.forget(stream_id)
        self.socket.changed.notify()

    def close(self, why: str) -> None:
        """End the connection after what was written. Unfinished exchanges fail."""
        if not self.closed:
            self.flush()
            self.channel.close()
            self._closed(why)

    def reset(self, why: str) -> None:
        if not self.closed:
            self.socket.reset()
            self._closed(why)

    def _closed(self, why: str) -> None:
        self.closed = True
        self._output.clear()
        for exchange in list(self.exchanges.values()):
            exchange.fail(why)
        self.socket.changed.notify()

    def _crowded(self) -> bool:
        if self.socket.congested and self.socket.backlog > MAX_BACKLOG:
            return True
        if isinstance(self.layer, Http2Server | Http2Client):
            return False
        held = self.layer.backlog
        for exchange in self.exchanges.values():
            held += exchange.unread
        return held >= BUFFER


class MessageStream:
    """One side of one HTTP exchange: a layer's events as reads, and writes as its events."""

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
