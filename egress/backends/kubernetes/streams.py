"""A process's standard streams, as the API server carries them over one WebSocket.

The official client only makes the connection. Its own reader keeps all output in a buffer that
grows by copying, and cannot be used beside a thread that writes.
"""

import json
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping
from wsproto.utilities import ProtocolError

from egress.sandbox.commands import STDERR, STDOUT

PROTOCOL = "v5.channel.k8s.io"
"""The first in which input can be ended while output goes on. Kubernetes 1.30 has it."""
PIECE = 65536
LONGEST_STATUS = 65536
KEPT_ERRORS = 4000
_INPUT, _OUTPUT, _ERRORS, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
"""A message's first byte names its channel."""


class Streams:
    """For one reader and any number of writers. Nothing is read before it is asked for."""

    def __init__(self, connection: socket.socket, *, terminal: bool = False) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._terminal = terminal
        self._frames = Connection(ConnectionType.CLIENT)
        self._using = threading.Lock()
        """A TLS connection takes one call at a time. Nobody waits for the network under it."""
        self._writing = threading.Lock()
        self._pong: Event | None = None
        self._closed = self._in_a_line = False
        self._status = bytearray()
        self._errors = bytearray()
        self._pieces = self._read()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of output with their stream, until the process ends or the connection drops."""
        while piece := next(self._pieces, None):
            yield piece

    def output(self) -> Iterator[bytes]:
        """Standard output alone. The end of standard error is kept for `last_error`."""
        for stream, piece in self:
            if stream == STDOUT:
                yield piece
            else:
                self._errors = (self._errors + piece)[-KEPT_ERRORS:]

    @property
    def last_error(self) -> str:
        return self._errors.decode(errors="replace").strip().rpartition("\n")[2]

    def lines(self) -> Iterator[bytes]:
        """`output`, in whole lines."""
        pending = bytearray()
        for piece in self.output():
            *ends, rest = piece.split(b"\n")
            for end in ends:
                yield bytes(pending) + end + b"\n"
                pending.clear()
            pending += rest

    @property
    def status(self) -> int | None:
        """An exec's exit status, once all is read. None if it was cut off or never ran."""
        with suppress(ValueError, LookupError, TypeError):
            told = json.loads(self._status)
            if told["status"] == "Success":
                return 0
            causes = told["details"]["causes"]
            return int({cause.get("reason"): cause["message"] for cause in causes}["ExitCode"])
        return None

    @property
    def failure(self) -> str:
        """What the cluster said of a process that failed or could not be started."""
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(self._status)["message"])
        return ""

    def write(self, data: bytes) -> None:
        """Waits while the other end takes nothing. Raises OSError once the connection is gone."""
        with self._writing:
            for start in range(0, len(data), PIECE):
                self._send(_INPUT, data[start : start + PIECE])
            self._in_a_line = not data.endswith((b"\n", b"\r")) if data else self._in_a_line

    def end_input(self) -> None:
        """A terminal gets Ctrl-D. After part of a line, the first only hands that part over."""
        with self._writing, suppress(OSError):
            if self._terminal:
                self._send(_INPUT, b"\x04" * (1 + self._in_a_line))
            else:
                self._send(_CLOSE, bytes([_INPUT]))

    def resize(self, columns: int, rows: int) -> None:
        with self._writing, suppress(OSError):
            self._send(_RESIZE, json.dumps({"Width": columns, "Height": rows}).encode())

    def close(self) -> None:
        with self._using:
            self._closed = True
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
            self._connection.close()

    def _read(self) -> Iterator[tuple[int, bytes]]:
        channel = None
        for message in self._messages():
            data = bytes(message.data)
            if channel is None and data:
                channel, data = data[0], data[1:]
            if data and channel in (_OUTPUT, _ERRORS):
                yield (STDOUT if channel == _OUTPUT else STDERR), data
            elif channel == _STATUS:
                self._status += data[: LONGEST_STATUS - len(self._status)]
            if message.message_finished:
                channel = None

    def _messages(self) -> Iterator[BytesMessage]:
        with suppress(OSError, ProtocolError):
            while data := self._when_ready(lambda: self._connection.recv(PIECE), select.POLLIN):
                self._frames.receive_data(data)
                for event in self._frames.events():
                    if isinstance(event, BytesMessage):
                        yield event
                    elif isinstance(event, Ping):
                        # The next writer sends it: a reader must never wait for one that is stuck.
                        self._pong = event.response()
                    elif isinstance(event, CloseConnection):
                        return

    def _send(self, channel: int, data: bytes) -> None:
        pong, self._pong = self._pong, None
        events = filter(None, [pong, BytesMessage(bytes([channel]) + data)])
        try:
            left = memoryview(b"".join(map(self._frames.send, events)))
        except ProtocolError:
            raise BrokenPipeError from None

        def send() -> int:
            return self._connection.send(left)

        while left:
            left = left[self._when_ready(send, select.POLLOUT) :]

    def _when_ready[Result](self, call: Callable[[], Result], usually_needs: int) -> Result:
        while True:
            waiting = select.poll()
            with self._using:
                if self._closed:
                    raise BrokenPipeError
                try:
                    return call()
                except ssl.SSLWantReadError:
                    waiting.register(self._connection, select.POLLIN)
                except ssl.SSLWantWriteError:
                    waiting.register(self._connection, select.POLLOUT)
                except BlockingIOError:
                    waiting.register(self._connection, usually_needs)
            waiting.poll(1000)  # Not for ever, as another thread may close the descriptor first.
