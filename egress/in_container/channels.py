"""Many connections over one pipe, such as a container's standard streams.

Both ends run this. Either may open a channel, which each then holds as an ordinary socket. A
channel has its own window, so one whose reader is slow holds up no other. When the pipe ends,
every channel ends as if it had been closed: what must arrive whole carries its own end mark.
"""

import itertools
import socket
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

WINDOW = 2**20
"""The bytes of one channel that may be on their way, in each direction."""
PIECE = 2**16
MOST_CHANNELS = 1024
"""That the other end may have open at a time. One more is closed at once."""

_HEAD = struct.Struct(">B?II")
"""A frame's kind, whether its sender opened the channel, the channel's number, and a size."""
OPEN, DATA, TAKEN, NO_MORE_OUT, NO_MORE_IN = range(5)
"""The first two have `size` bytes. TAKEN gives `size` bytes of the window back."""

Opened = Callable[[str, socket.socket], object]
_Key = tuple[bool, int]
"""Whether this end opened the channel, and its number."""


class Channels:
    def __init__(
        self,
        pieces: Iterable[bytes],
        write: Callable[[bytes], object],
        on_open: Opened | None = None,
    ) -> None:
        """`on_open` gets the other end's channels with their labels, each in a thread of its own.

        The socket is closed when it returns.
        """
        self._pieces, self._write, self._on_open = pieces, write, on_open
        self._writing, self._changing = threading.Lock(), threading.Lock()
        self._numbers = itertools.count()
        self._open: dict[_Key, _Channel] = {}
        self._turning_away = threading.Semaphore(MOST_CHANNELS)
        self.ended = threading.Event()

    def open(self, label: str) -> socket.socket:
        """Raises OSError if the pipe has ended."""
        channel, encoded = self._add((True, next(self._numbers) % 2**32)), label.encode()
        self.send(channel.key, OPEN, len(encoded), encoded)
        channel.start()
        return channel.users_end

    def serve(self) -> None:
        """Returns when the pipe ends, or when the other end breaks the rules."""
        try:
            with suppress(OSError, ValueError):
                for kind, key, size, content in _frames(self._pieces):
                    if kind == OPEN:
                        self._accept(key, content.decode())
                    elif channel := self._open.get(key):
                        channel.hear(kind, size, content)
        finally:
            with self._changing:
                self.ended.set()
                left = list(self._open.values())
            for channel in left:
                channel.hear(NO_MORE_OUT)
                channel.hear(NO_MORE_IN)

    def send(self, key: _Key, kind: int, size: int = 0, content: bytes = b"") -> None:
        # A broken pipe is noticed where it is read.
        with self._writing, suppress(OSError, ValueError):
            self._write(_HEAD.pack(kind, *key, size) + content)

    def forget(self, key: _Key) -> None:
        with self._changing:
            del self._open[key]

    def _add(self, key: _Key) -> "_Channel":
        with self._changing:
            if self.ended.is_set():
                raise BrokenPipeError("the pipe has ended")
            channel = self._open[key] = _Channel(self, key)
        return channel

    def _accept(self, key: _Key, label: str) -> None:
        """Nothing is written from here: both ends could then wait for each other to read."""
        if key[0] or key in self._open:
            raise ValueError("the channel is open already")
        with self._changing:
            has_room = sum(not is_ours for is_ours, _ in self._open) < MOST_CHANNELS
        if self._on_open and has_room:
            with suppress(OSError):  # Out of descriptors.
                (channel := self._add(key)).start()
                return _in_background(_hand_over, self._on_open, label, channel.users_end)
        if not self._turning_away.acquire(blocking=False):
            raise ValueError("it opens channels and reads no answers")
        return _in_background(self._turn_away, key)

    def _turn_away(self, key: _Key) -> None:
        self.send(key, NO_MORE_IN)
        self.send(key, NO_MORE_OUT)
        self._turning_away.release()


class _Channel:
    def __init__(self, channels: Channels, key: _Key) -> None:
        self._channels, self.key = channels, key
        self._socket, self.users_end = socket.socketpair()
        self._arrived = bytearray()
        """In one piece, as a window of tiny frames would take many times its size."""
        self._changing = lock = threading.Lock()
        self._can_send, self._can_deliver = threading.Condition(lock), threading.Condition(lock)
        self._may_send = self._may_arrive = WINDOW
        self._is_wanted = self._has_more = True

    def start(self) -> None:
        _in_background(self._live)

    def hear(self, kind: int, size: int = 0, content: bytes = b"") -> None:
        with self._changing:
            if kind == DATA:
                self._may_arrive -= size
                if not (size and self._has_more) or self._may_arrive < 0:
                    raise ValueError("the window was overrun")
                self._arrived += content
            elif kind == NO_MORE_OUT:
                self._has_more = False
            elif kind == TAKEN:
                self._may_send += size
            else:
                self._is_wanted = False
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RD)
            (self._can_deliver if kind in (DATA, NO_MORE_OUT) else self._can_send).notify()

    def _live(self) -> None:
        inward = threading.Thread(target=self._deliver, daemon=True)
        inward.start()
        with suppress(OSError):
            while (room := self._await_room()) and (data := self._socket.recv(min(room, PIECE))):
                with self._changing:
                    self._may_send -= len(data)
                self._channels.send(self.key, DATA, len(data), data)
        self._channels.send(self.key, NO_MORE_OUT)
        inward.join()
        self._channels.forget(self.key)
        self._socket.close()

    def _await_room(self) -> int:
        with self._changing:
            self._can_send.wait_for(lambda: self._may_send or not self._is_wanted)
            return self._may_send if self._is_wanted else 0

    def _await_data(self) -> bytearray:
        """Empty at the end."""
        with self._changing:
            self._can_deliver.wait_for(lambda: self._arrived or not self._has_more)
            data, self._arrived = self._arrived, bytearray()
            return data

    def _deliver(self) -> None:
        taken = 0
        try:
            while data := self._await_data():
                self._socket.sendall(data)
                if (taken := taken + len(data)) >= WINDOW // 4:
                    with self._changing:
                        self._may_arrive += taken
                    self._channels.send(self.key, TAKEN, taken)
                    taken = 0
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            self._channels.send(self.key, NO_MORE_IN)


def _frames(pieces: Iterable[bytes]) -> Iterator[tuple[int, _Key, int, bytes]]:
    unread = bytearray()
    for piece in pieces:
        unread += piece
        while len(unread) >= _HEAD.size:
            kind, is_theirs, number, size = _HEAD.unpack_from(unread)
            end = _HEAD.size + (size if kind in (OPEN, DATA) else 0)
            if kind > NO_MORE_IN or end > _HEAD.size + PIECE:
                raise ValueError("this is no frame")
            if len(unread) < end:
                break
            content = bytes(unread[_HEAD.size : end])
            del unread[:end]
            yield kind, (not is_theirs, number), size, content


def _hand_over(on_open: Opened, label: str, connection: socket.socket) -> None:
    with connection, suppress(OSError):
        on_open(label, connection)


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
