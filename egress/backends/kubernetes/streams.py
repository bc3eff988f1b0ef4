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

from egress.threads import in_background

PROTOCOL = "v5.channel.k8s.io"
"""Kubernetes has it from 1.30."""
PIECE = 65536
LONGEST_STATUS = 65536
KEPT_ERRORS = 4000
PING_SECONDS = 20
"""Load balancers drop a connection that has been quiet for a minute."""
_INPUT, _OUTPUT, _ERRORS, _STATUS = range(4)
"""A message's first byte names its channel."""


class Streams:
    """For one reader and any number of writers. Nothing is read before it is asked for."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._frames = Connection(ConnectionType.CLIENT)
        self._using = threading.Lock()
        """A TLS connection takes one call at a time. Nobody waits for the network under it."""
        self._writing = threading.Lock()
        self._pong: Event | None = None
        self._closed = threading.Event()
        self._status = bytearray()
        self._errors = bytearray()
        self._pieces = self._read()
        in_background(self._keep_pinging)

    def output(self) -> Iterator[bytes]:
        """Standard output in pieces, until the process ends or the connection drops."""
        while piece := next(self._pieces, None):
            yield piece

    @property
    def last_error(self) -> str:
        """The last line of standard error, or else the cluster's word on a process that failed."""
        said = self._errors.decode(errors="replace").strip().rpartition("\n")[2]
        with suppress(ValueError, LookupError, TypeError):
            return said or str(json.loads(self._status)["message"])
        return said

    def lines(self) -> Iterator[bytes]:
        """`output`, in whole lines."""
        pending = bytearray()
        for piece in self.output():
            *ends, rest = piece.split(b"\n")
            for end in ends:
                yield bytes(pending) + end + b"\n"
                pending.clear()
            pending += rest

    def write(self, data: bytes) -> None:
        """Waits while the other end takes nothing. Raises OSError once the connection is gone."""
        with self._writing:
            for start in range(0, len(data), PIECE):
                self._send(BytesMessage(bytes([_INPUT]) + data[start : start + PIECE]))

    def close(self) -> None:
        with self._using:
            self._closed.set()
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
            self._connection.close()

    def _read(self) -> Iterator[bytes]:
        channel = None
        for message in self._messages():
            data = bytes(message.data)
            if channel is None and data:
                channel, data = data[0], data[1:]
            if data and channel == _OUTPUT:
                yield data
            elif channel == _ERRORS:
                self._errors = (self._errors + data)[-KEPT_ERRORS:]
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

    def _keep_pinging(self) -> None:
        with suppress(OSError):
            while not self._closed.wait(PING_SECONDS):
                with self._writing:
                    self._send(Ping())

    def _send(self, event: Event) -> None:
        pong, self._pong = self._pong, None
        events = filter(None, [pong, event])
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
                if self._closed.is_set():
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
