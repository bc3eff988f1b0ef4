"""A socket as a stream of bytes, bounded in both directions."""

import asyncio
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

from egress.gateway.wire import Confirmation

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
        self.lost = False
        self._on_open = on_open
        self._arrived = Signal()
        self._chunks: list[bytes] = []
        self._size = 0
        self._ended = False
        self._error: Exception | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._paused = False
        self._holds: deque[tuple[Confirmation, list[Callable[[], None]]]] = deque()
        """What is to be written or closed once each is done, in order."""
        self._held_size = 0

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
        self._paused = False
        self._drop_held()
        if self._linger:
            self._linger.cancel()
        self._arrived.notify()
        self.changed.notify()
        if self.on_lost:
            self.on_lost(self)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self.changed.notify()

    @property
    def congested(self) -> bool:
        return self._paused or self._held_size >= BUFFER

    @property
    def backlog(self) -> int:
        """The bytes that were written and have not left."""
        return self.transport.get_write_buffer_size() + self._held_size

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

    def hold_until(self, confirmation: Confirmation | None) -> None:
        """Later writes, and a close, wait for it. If it fails, the connection is reset."""
        if not confirmation or self.lost or (self._holds and self._holds[-1][0] is confirmation):
            return
        self._holds.append((confirmation, []))
        confirmation.add_done_callback(self._release)

    def _release(self, _: Confirmation) -> None:
        while self._holds and self._holds[0][0].done():
            confirmation, steps = self._holds.popleft()
            if confirmation.result():
                self.reset()
                return
            for step in steps:
                step()
        self.changed.notify()

    def _drop_held(self) -> None:
        while self._holds:
            self._holds.pop()[0].remove_done_callback(self._release)
        self._held_size = 0

    def _in_turn(self, step: Callable[[], None]) -> None:
        if self._holds:
            self._holds[-1][1].append(step)
        else:
            step()

    def write(self, data: bytes) -> None:
        self._held_size += len(data)
        self._in_turn(partial(self._write, data))

    def end(self) -> None:
        self._in_turn(self._end)

    def close(self) -> None:
        """Close after what was written."""
        self._in_turn(self._close)

    def _write(self, data: bytes) -> None:
        self._held_size -= len(data)
        if not (self._linger or self.transport.is_closing()):
            self.transport.write(data)

    def _end(self) -> None:
        if not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def _close(self) -> None:
        """Drops input until the peer closes too.

        Closing with input unread would send a reset, which can destroy our answer before the peer
        reads it (RFC 9112 section 9.6).
        """
        if self._linger or self.transport.is_closing():
            return
        self._chunks.clear()
        self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self.transport.close)
        self._arrived.notify()
        if self._ended:
            self.transport.close()
        else:
            self._end()
            self.transport.resume_reading()

    def reset(self) -> None:
        self._chunks.clear()
        self._drop_held()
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
