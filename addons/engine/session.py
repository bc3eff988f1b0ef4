"""Drives one of mitmproxy's HTTP layers over one channel.

The layers only turn bytes into events and events into bytes. No client's layer is joined to an
origin's, so nothing is forwarded unless the gateway reads it from one and writes it to the other.
"""

import asyncio
from typing import Protocol

from mitmproxy.proxy import events
from mitmproxy.proxy.commands import CloseConnection, Log, SendData

from .channel import Channel
from .limits import BUFFER, MAX_BACKLOG
from .repairs.base import Unreadable
from .repairs.events import HttpEvent, ReceiveHttp
from .repairs.http1 import Http1Client, Http1Server
from .repairs.http2 import Http2Client, Http2Server
from .tls import RECORD, describe


class Stream(Protocol):
    """What a session needs of each exchange that it carries."""

    unread: int
    received_all: bool

    @property
    def sends_a_length(self) -> bool: ...

    def receive(self, event: HttpEvent) -> None: ...

    def fail(self, fault: str) -> None: ...


class Session:
    def __init__(
        self, channel: Channel, layer: Http1Server | Http1Client | Http2Server | Http2Client
    ) -> None:
        self.channel = channel
        self.socket = channel.socket
        self.layer = layer
        self.http2 = isinstance(layer, Http2Server | Http2Client)
        self.exchanges: dict[int, Stream] = {}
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
            elif isinstance(command, Unreadable):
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

    def unreadable(self, fault: Unreadable) -> None:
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
            self.layer.consumed(stream_id)
            if data := self.layer.data_to_send():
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
        if self.socket.congested and self.socket.transport.get_write_buffer_size() > MAX_BACKLOG:
            return True
        if isinstance(self.layer, Http2Server | Http2Client):
            return False
        held = self.layer.backlog
        for exchange in self.exchanges.values():
            held += exchange.unread
        return held >= BUFFER
