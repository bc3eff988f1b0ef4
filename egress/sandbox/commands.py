"""Commands and files in a live sandbox, whether this process holds it or another does."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from egress.errors import EgressError

STDOUT, STDERR = 1, 2
KEPT_BYTES = 64 * 2**20
TIMED_OUT, NOT_RUNNABLE, NOT_FOUND, KILLED = 124, 126, 127, 137
"""Statuses, as a shell gives them."""
GRACE_SECONDS = 10
"""From SIGTERM to SIGKILL, as with `docker stop`."""

Listener = Callable[[bytes], object]


class SandboxEnded(EgressError):
    """The sandbox was stopped by its policy, ran out of time, failed, or has been closed."""


class UnknownUser(EgressError):
    """The sandbox has no such account, or it may not be used."""


class FileError(EgressError):
    """A file in the sandbox cannot be read or written. `errno` says why, if the system did."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno


class Command(Struct, frozen=True, kw_only=True, tag=True):
    words: tuple[str, ...]
    env: dict[str, str] = {}
    folder: str | None = None
    user: str | None = None
    timeout: float | None = None
    has_input: bool = False
    terminal: bool = False


class Exit(Struct, frozen=True, tag=True):
    status: int
    timed_out: bool = False


@dataclass(frozen=True)
class Result:
    """How a command ended. Of each stream, the last 64 MiB are kept."""

    status: int
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    truncated: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        """Standard output, decoded."""
        return self.stdout.decode(errors="replace")


class Process(Protocol):
    """A command that has started. One thread reads its output, and any other may do the rest."""

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of output, each with its stream."""

    def write(self, data: bytes) -> None:
        """Raises OSError if it takes no more."""

    def end_input(self) -> None: ...

    def resize(self, columns: int, rows: int) -> None: ...

    def cancel(self) -> None:
        """The caller has no more use for it. Its output ends, and `wait` raises."""

    def wait(self) -> Exit:
        """After the output has ended."""


class Cancel:
    """Lets another thread kill a command, whether it has started yet or not."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Process | None = None
        self.is_set = False

    def set(self) -> None:
        """Returns once the command is dead, if it had started."""
        with self._lock:
            self.is_set, process = True, self._process
        if process:
            process.cancel()

    def bind(self, process: Process) -> None:
        with self._lock:
            self._process, is_late = process, self.is_set
        if is_late:
            process.cancel()


class Commands(ABC):
    """All of it is in the log before it happens. `user` is the workload's unless it is given."""

    @abstractmethod
    def start(self, command: Command) -> AbstractContextManager[Process]:
        """If the block is left before the command has ended, that is killed."""

    @abstractmethod
    def read(self, path: str, limit: int, user: str | None = None) -> bytes: ...

    @abstractmethod
    def write(self, path: str, content: bytes, mode: int | None, user: str | None = None) -> None:
        """Without `mode`, a file that exists keeps its own."""

    def run(
        self,
        command: Command,
        data: bytes | None = None,
        listeners: Mapping[int, Listener | None] | None = None,
        cancel: Cancel | None = None,
    ) -> Result:
        """To its end. `data` is the input of a command that has one."""
        kept, truncated = {STDOUT: bytearray(), STDERR: bytearray()}, False
        with self.start(command) as process:
            if cancel:
                cancel.bind(process)
            if data is not None:
                threading.Thread(target=_feed, args=(process, data), daemon=True).start()
            for stream, piece in process:
                kept[stream] += piece
                if len(kept[stream]) > KEPT_BYTES:
                    del kept[stream][:-KEPT_BYTES]
                    truncated = True
                if listeners and (listener := listeners.get(stream)):
                    listener(piece)
            end = process.wait()
        stdout, stderr = bytes(kept[STDOUT]), bytes(kept[STDERR])
        return Result(end.status, stdout, stderr, end.timed_out, truncated)


def variables(flags: Sequence[str]) -> dict[str, str]:
    """`NAME=value`, or `NAME` for the host's value, as with docker."""
    found: dict[str, str] = {}
    for name, given, value in (flag.partition("=") for flag in flags):
        if not given and name not in os.environ:
            raise EgressError(
                "--env: a NAME with no =VALUE must be set on the host, and one is not."
            )
        value = value if given else os.environ[name]
        if found.setdefault(name, value) != value:
            raise EgressError("--env: a variable is given twice, with two values. Keep one.")
    return found


def _feed(process: Process, data: bytes) -> None:
    with suppress(OSError):  # It need not read all of it.
        process.write(data)
    process.end_input()
