"""A process's standard streams, as the engine carries them over one socket."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from egress.backends.docker.engine import DockerEngine

STDOUT, STDERR = 1, 2
_FRAME = struct.Struct(">B3xI")


class Streams:
    def __init__(self, connection: socket.socket, *, terminal: bool = False) -> None:
        self._connection = connection
        self._terminal = terminal

    @classmethod
    def of(cls, engine: DockerEngine, container: str, *, terminal: bool = False) -> "Streams":
        """Attaches to a container's main process. Do it before the start, so nothing is missed."""
        # With the default keys, typing Ctrl-P Ctrl-Q would leave the workload running unwatched.
        keys = ",".join(["ctrl-@", "ctrl-_", "ctrl-^", "ctrl-@"] * 4)
        query = f"stream=1&stdin=1&stdout=1&stderr=1&detachKeys={keys}"
        return cls(engine.hijack(f"/containers/{container}/attach?{query}"), terminal=terminal)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of output with their stream, until the process ends or the connection drops."""
        with suppress(OSError, ValueError), self._connection.makefile("rb") as reader:
            if self._terminal:
                while piece := reader.read1(65536):
                    yield STDOUT, piece
                return
            while len(head := reader.read(_FRAME.size)) == _FRAME.size:
                stream, size = _FRAME.unpack(head)
                yield (STDOUT if stream == STDOUT else STDERR), reader.read(size)

    def lines(self, errors: bytearray) -> Iterator[bytes]:
        """Whole lines of standard output. The end of standard error is kept in `errors`."""
        pending = b""
        for stream, piece in self:
            if stream == STDERR:
                errors += piece
                del errors[:-4000]
                continue
            *whole, pending = (pending + piece).split(b"\n")
            yield from (line + b"\n" for line in whole)

    def write(self, data: bytes) -> None:
        self._connection.sendall(data)

    def end_input(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()
