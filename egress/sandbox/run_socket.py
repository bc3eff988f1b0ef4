"""What other commands and the process that holds a run say to each other.

The socket is in the run lock's folder, which only the user can enter and no container is shown.
The holder greets each connection with `About`, and takes one request on it. Then each frame is a
message, or a piece of a stream. An empty piece of input is its end.
"""

import json
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from egress.records import FileRecord
from egress.sandbox.commands import Command, Exit

SOCKET = "run.sock"
RUN_ID = "run-id"
"""Beside the socket: a link whose target is the id of its run."""
STDIN, MESSAGE = 0, 3
PIECE = 2**20
_HEAD = struct.Struct(">BI")


class About(Struct, frozen=True, kw_only=True, tag=True):
    run: str
    folder: str
    name: str | None
    pid: int
    terminal: bool
    """Whether the main command has one."""
    detached: bool
    ports: tuple[tuple[int, int], ...] = ()
    """Those that are published: the host's, and the sandbox's."""
    ending: str | None = None
    """Why it has ended, or is about to."""


class Background(Struct, frozen=True, tag=True):
    """A command that nobody waits for."""

    command: Command


class Attach(Struct, frozen=True, tag=True):
    """To the main command."""


class Read(Struct, frozen=True, tag=True):
    path: str
    limit: int
    user: str | None


class Write(Struct, frozen=True, tag=True):
    """The content follows as input."""

    path: str
    mode: int | None
    user: str | None


class Pause(Struct, frozen=True, tag=True):
    """Until the end of input, or of the connection."""


class RecordFiles(Struct, frozen=True, tag=True):
    """What the client has itself written in the workspace's copy."""

    records: tuple[FileRecord, ...]


class Publish(Struct, frozen=True, tag=True):
    host_port: int
    port: int
    user: str


class Stop(Struct, frozen=True, tag=True):
    user: str
    seconds: float


Request = Command | Background | Attach | Read | Write | Pause | RecordFiles | Publish | Stop


class Resize(Struct, frozen=True, tag=True):
    columns: int
    rows: int


class Interrupt(Struct, frozen=True, tag=True):
    """SIGINT for the main command."""


class Done(Struct, frozen=True, tag=True):
    """The request was carried out, or its command has started."""


class Failed(Struct, frozen=True, tag=True):
    message: str
    kind: Literal["ended", "user", "file", "other"] = "other"
    errno: int | None = None


Message = Request | About | Resize | Interrupt | Done | Failed | Exit


class Channel:
    """One thread receives, and any may send. Both raise OSError once the other end has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._reader = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        # Not msgspec's encoder: an argument that is not UTF-8 holds surrogates.
        self._frame(MESSAGE, json.dumps(msgspec.to_builtins(message)).encode())

    def send_data(self, stream: int, data: bytes) -> None:
        for start in range(0, len(data), PIECE):
            self._frame(stream, data[start : start + PIECE])

    def end_input(self) -> None:
        with suppress(OSError):
            self._frame(STDIN, b"")

    def receive(self) -> Message | tuple[int, bytes]:
        stream, size = _HEAD.unpack(self._exactly(_HEAD.size))
        data = self._exactly(size)
        if stream != MESSAGE:
            return stream, data
        kind: Any = Message
        message: Message = msgspec.convert(json.loads(data), kind)
        return message

    def await_hangup(self) -> None:
        """Also while what was sent is unread. `hang_up` at either end wakes it."""
        poll = select.poll()
        with suppress(ValueError):
            # macOS watches only for what is named, and stops watching once there is data.
            poll.register(self.connection, select.POLLHUP)
            while not poll.poll(1000):
                time.sleep(0.05)

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._reader.close()
        self.connection.close()

    def _frame(self, stream: int, data: bytes) -> None:
        with self._sending:
            self.connection.sendall(_HEAD.pack(stream, len(data)) + data)

    def _exactly(self, size: int) -> bytes:
        with suppress(ValueError):  # It was closed here.
            if len(data := self._reader.read(size)) == size:
                return data
        raise ConnectionResetError
