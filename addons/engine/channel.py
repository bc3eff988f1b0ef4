"""A socket as a stream of bytes, bounded in both directions."""

import asyncio
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from .limits import BUFFER, LINGER_SECONDS


class Signal:
    """Wakes whoever waits for a change. They look for themselves whether it is the one needed."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        if self._waiters:
            self._waiters = [other for other in self._waiters if not other.done()]
        self._waiters.append(waiter)
        return waiter

    def notify(self) -> None:
        if self._waiters:
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
            self._waiters.clear()


class Socket(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, on_open: Callable[["Socket"], None] | None = None) -> None:
        self.on_lost: Callable[[Socket], object] | None = None
        self.changed = Signal()
        """Room to write, or the connection's loss."""
        self.congested = False
        self.lost = False
        self._on_open = on_open
        self._arrived = Signal()
        self._chunks: list[bytes] = []
        self._size = 0
        self._ended = False
        self._error: Exception | None = None
        self._linger: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(BUFFER)
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        if self._linger:
            return
        self._chunks.append(data)
        self._size += len(data)
        if self._size >= BUFFER:
            self.transport.pause_reading()
        self._arrived.notify()

    def eof_received(self) -> bool:
        self._ended = True
        self._arrived.notify()
        return self._linger is None

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._ended:
            self._error = exc
        self.lost = self._ended = True
        self.congested = False
        if self._linger:
            self._linger.cancel()
        self._arrived.notify()
        self.changed.notify()
        if self.on_lost:
            self.on_lost(self)

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        self.changed.notify()

    @property
    def quiet(self) -> bool:
        """Open, with nothing waiting to be read."""
        return not (self._chunks or self._ended)

    async def read(self) -> bytes:
        """All that has arrived; b"" at the end. Raises OSError if the connection broke."""
        while not self._chunks:
            if self._error:
                raise ConnectionResetError("the connection was reset") from self._error
            if self._ended or self._linger:
                return b""
            await self._arrived.wait()
        data = b"".join(self._chunks)
        if self._size >= BUFFER and not self.transport.is_closing():
            self.transport.resume_reading()
        self._chunks.clear()
        self._size = 0
        return data

    def write(self, data: bytes) -> None:
        if not (self._linger or self.transport.is_closing()):
            self.transport.write(data)

    def end(self) -> None:
        if not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def close(self) -> None:
        """Close after what was written.

        Closing with input unread would send a reset, which can destroy our answer before the peer
        reads it (RFC 9112 section 9.6), so input is dropped until the peer closes too.
        """
        if self._linger or self.transport.is_closing():
            return
        self._chunks.clear()
        self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self.transport.close)
        self._arrived.notify()
        if self._ended:
            self.transport.close()
        else:
            self.end()
            self.transport.resume_reading()

    def reset(self) -> None:
        self._chunks.clear()
        reset(self.transport)


def reset(transport: asyncio.WriteTransport) -> None:
    """Close at once, in a way that the peer cannot take for the end of a body."""
    if not transport.is_closing():
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
    transport.abort()


class Channel:
    """What is spoken over a socket: its own bytes here, or those inside TLS in a subclass."""

    def __init__(self, socket: Socket) -> None:
        self.socket = socket
        self._unread = b""

    async def read(self) -> bytes:
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        return await self.socket.read()

    @property
    def half_closed(self) -> bool:
        """After the last read: whether the peer may have closed only its sending half."""
        return not self.socket.lost

    def unread(self, data: bytes) -> None:
        """Put back what belongs to the next protocol."""
        self._unread = data + self._unread

    def write(self, data: bytes) -> None:
        self.socket.write(data)

    def end(self) -> None:
        """Close the sending half."""
        self.socket.end()

    def close(self) -> None:
        self.socket.close()

    async def drain(self) -> None:
        while self.socket.congested:
            await self.socket.changed.wait()
