"""Running commands and moving files in a live sandbox, as its workload, and on the record."""

import errno
import hashlib
import os
import posixpath
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from egress.backends.docker import helper
from egress.backends.docker.engine import STDERR, STDOUT, Streams, explained
from egress.backends.docker.single_container import (
    NOT_FOUND,
    NOT_RUNNABLE,
    SingleContainer,
    cannot_run,
)
from egress.errors import EgressError
from egress.in_container.processes import MARKER
from egress.records import ExecRecord, ExitRecord, FileRecord

TIMED_OUT = 124
KEPT_BYTES = 64 * 2**20
WHY = {
    errno.ENOENT: "there is no file of that name",
    errno.ENOTDIR: "there is no file of that name, as a part of the path is not a folder",
    errno.EEXIST: "a part of the path is not a folder",
    errno.EISDIR: "it is a folder, and no file",
    errno.ENXIO: "it is a pipe, a socket or a device, and no file",
    errno.EACCES: "Permission denied to the workload's user",
}

Listener = Callable[[bytes], object]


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


class Commands:
    """It holds the streams that are open into the sandbox: the engine may never close them."""

    def __init__(self, workload: SingleContainer) -> None:
        self._workload, self._engine = workload, workload.engine
        self._open: set[Streams] = set()
        self._gone = threading.Event()

    def abandon(self) -> None:
        """The container has ended."""
        self._gone.set()
        for streams in self._open.copy():
            streams.close()

    def run(
        self,
        command: Sequence[str],
        data: bytes | None,
        env: Mapping[str, str],
        folder: str | None,
        timeout: float | None,
        listeners: Mapping[int, Listener | None],
    ) -> Result:
        """It is in the log before it starts, and how it ended follows."""
        workload, base = self._workload, self._workload.working_folder
        if folder:
            folder = "/" + posixpath.normpath(posixpath.join(base, folder)).lstrip("/")
        folder = folder or base
        command = list(map(workload.with_dummies, command))
        env = {name: workload.with_dummies(str(value), name) for name, value in env.items()}
        number = workload.record(
            ExecRecord(command=tuple(command), user=workload.account.name, path=folder)
        )
        began, marker = time.monotonic(), f"{MARKER}={os.urandom(8).hex()}"

        def record_exit(status: int | None, error: str | None) -> None:
            ms = round((time.monotonic() - began) * 1000, 1)
            with suppress(EgressError):  # The log is being sealed, and the gateway writes it.
                workload.record(ExitRecord(id=number, status=status, ms=ms, error=error))

        workload.helper.tell(f"begin {marker}")
        try:
            with explained("start a command"):
                job = self._engine.api.exec_create(
                    workload.id,
                    command,
                    stdin=data is not None,
                    environment=[*(f"{name}={value}" for name, value in env.items()), marker],
                    workdir=folder,
                )["Id"]
            result = self._follow(job, marker, data, timeout, listeners)
        except BaseException as error:
            ours = isinstance(error, EgressError)
            record_exit(None, str(error) if ours else f"killed after {type(error).__name__}")
            raise
        finally:
            workload.helper.tell(f"end {marker}")
        late = f"it ran past its time-out of {timeout:g}s" if result.timed_out else None
        record_exit(result.status, late)
        return result

    def read(self, path: str, limit: int) -> bytes:
        path, content = self._absolute(path), bytearray()
        with self._transfer("read", path, limit) as (_, output):
            for piece in output:
                content += piece
        self._record_file("read", path, bytes(content))
        return bytes(content)

    def write(self, path: str, content: bytes, mode: int | None) -> None:
        path = self._absolute(path)
        with self._transfer("write", path, *([] if mode is None else [mode])) as (streams, output):
            if next(output, None):
                self._record_file("write", path, content)
                with suppress(OSError):  # It has failed, and says why.
                    streams.write(b"\n")
                    streams.write(content)
                streams.end_input()

    def _follow(
        self,
        job: str,
        marker: str,
        data: bytes | None,
        timeout: float | None,
        listeners: Mapping[int, Listener | None],
    ) -> Result:
        streams = self._engine.start_exec(job)
        expired = threading.Event()

        def kill() -> None:
            if not self._gone.is_set():
                helper.stop(self._engine, self._workload.helper.id, marker)

        def expire() -> None:
            expired.set()
            try:
                kill()
            finally:
                streams.close()

        timer = threading.Timer(timeout, expire) if timeout is not None else None
        try:
            with self._holding(streams):
                if timer:
                    timer.start()
                if data is not None:
                    threading.Thread(target=_feed, args=(streams, data), daemon=True).start()
                kept, truncated = _collect(streams, listeners)
                status = self._await_status(job, expired)
        except BaseException:
            kill()
            raise
        finally:
            if timer:
                timer.cancel()
                timer.join()
            streams.close()
        stdout, stderr = bytes(kept[STDOUT]), bytes(kept[STDERR])
        # The engine reports a command that it could not start as if the command had said so.
        if status in (NOT_RUNNABLE, NOT_FOUND) and stdout.startswith(b"OCI runtime exec failed"):
            failure = cannot_run(stdout.decode(errors="replace"))
            status = failure.status if failure else status
            stdout, stderr = b"", f"{failure}\n".encode() if failure else stdout
        return Result(status, stdout, stderr, status == TIMED_OUT and expired.is_set(), truncated)

    @contextmanager
    def _transfer(
        self, direction: str, path: str, *more: int
    ) -> Iterator[tuple[Streams, Iterator[bytes]]]:
        """Gives the program's streams and its standard output. Raises if the program fails."""
        workload, errors = self._workload, bytearray()
        program = ("transfer", workload.account.ids, direction, path, *more)
        job, streams = helper.launch(self._engine, workload.helper.id, *program)

        def standard_output() -> Iterator[bytes]:
            for stream, piece in streams:
                if stream == STDOUT:
                    yield piece
                else:
                    errors.extend(piece)

        with closing(streams), self._holding(streams):
            yield streams, (output := standard_output())
            for _ in output:
                pass
            status = self._await_status(job)
        if status:
            why = _why(errors.decode(errors="replace").strip(), status, *more)
            self._record_file(direction, path, None, why)
            raise EgressError(f"cannot {direction} {path} in the sandbox: {why}.")

    def _record_file(
        self, direction: str, path: str, content: bytes | None, error: str | None = None
    ) -> None:
        record = FileRecord(
            path=path,
            direction=direction,
            sha256=None if content is None else hashlib.sha256(content).hexdigest(),
            size=None if content is None else len(content),
            user=self._workload.account.name,
            error=error,
        )
        self._workload.record(record)

    def _absolute(self, path: str) -> str:
        """`..` is left for the kernel, as a link may come before it."""
        if "\0" in (path := os.fspath(path)):
            raise EgressError(f"{path!r} is no path: it has a NUL character.")
        return posixpath.join(self._workload.working_folder, path)

    @contextmanager
    def _holding(self, streams: Streams) -> Iterator[None]:
        self._open.add(streams)
        try:
            if self._gone.is_set():
                streams.close()
            yield
        finally:
            self._open.discard(streams)

    def _await_status(self, job: str, expired: threading.Event | None = None) -> int:
        """A command may close its output and go on."""
        pause = 0.001
        while not (expired and expired.is_set()):
            if self._gone.is_set():
                raise EgressError("the sandbox ended first")
            with explained("ask how a command ended"):
                state = self._engine.api.exec_inspect(job)
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            time.sleep(pause := min(pause * 2, 0.25))
        return TIMED_OUT


def _feed(streams: Streams, data: bytes) -> None:
    with suppress(OSError):  # It need not read all of it.
        streams.write(data)
    streams.end_input()


def _collect(
    streams: Streams, listeners: Mapping[int, Listener | None]
) -> tuple[dict[int, bytearray], bool]:
    kept, truncated = {STDOUT: bytearray(), STDERR: bytearray()}, False
    for stream, piece in streams:
        kept[stream] += piece
        if len(kept[stream]) > KEPT_BYTES:
            del kept[stream][:-KEPT_BYTES]
            truncated = True
        if listener := listeners[stream]:
            listener(piece)
    return kept, truncated


def _why(said: str, status: int, limit: int = 0) -> str:
    if not said.isdigit():
        return said.rpartition("\n")[2] or f"the transfer ended with status {status}"
    if int(said) == errno.EFBIG and limit:
        return f"it is larger than {limit:,} bytes, the most that is read"
    return WHY.get(int(said)) or os.strerror(int(said))
