"""Running one more command in a live sandbox."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from egress.backends.docker import helper
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.single_container import SingleContainer
from egress.backends.docker.streams import STDERR, STDOUT, Streams
from egress.backends.docker.workload import NOT_FOUND, NOT_RUNNABLE, cannot_run
from egress.errors import EgressError
from egress.in_container.processes import MARKER
from egress.records import ExecRecord, ExitRecord

TIMED_OUT = 124
KEPT_BYTES = 64 * 2**20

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


class Underway:
    """The streams that are open into a sandbox. The engine may never close them by itself."""

    def __init__(self) -> None:
        self._streams: set[Streams] = set()
        self.gone = threading.Event()

    def abandon(self) -> None:
        """The container has ended."""
        self.gone.set()
        for streams in self._streams.copy():
            streams.close()

    @contextmanager
    def holding(self, streams: Streams) -> Iterator[None]:
        self._streams.add(streams)
        try:
            if self.gone.is_set():
                streams.close()
            yield
        finally:
            self._streams.discard(streams)


class Commands:
    def __init__(self, parts: SingleContainer, underway: Underway) -> None:
        self._parts, self._underway = parts, underway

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
        parts, workload = self._parts, self._parts.workload
        folder = workload.absolute(folder) if folder else workload.folder
        command = list(map(parts.with_dummies, command))
        env = {name: parts.with_dummies(str(value), name) for name, value in env.items()}
        number = parts.record(
            ExecRecord(command=tuple(command), user=workload.account.name, path=folder)
        )
        began, marker = time.monotonic(), f"{MARKER}={os.urandom(8).hex()}"

        def record_exit(status: int | None, error: str | None) -> None:
            ms = round((time.monotonic() - began) * 1000, 1)
            with suppress(EgressError):  # The log is being sealed, and the gateway writes it.
                parts.record(ExitRecord(id=number, status=status, ms=ms, error=error))

        parts.helper.tell(f"begin {marker}")
        try:
            with explained("start a command"):
                job = parts.engine.api.exec_create(
                    workload.id,
                    list(command),
                    stdin=data is not None,
                    environment=[*(f"{name}={value}" for name, value in env.items()), marker],
                    workdir=folder,
                )["Id"]
            result = self._attend(job, marker, data, timeout, listeners)
        except BaseException as error:
            ours = isinstance(error, EgressError)
            record_exit(None, str(error) if ours else f"killed after {type(error).__name__}")
            raise
        finally:
            parts.helper.tell(f"end {marker}")
        late = f"it ran past its time-out of {timeout:g}s" if result.timed_out else None
        record_exit(result.status, late)
        return result

    def _attend(
        self,
        job: str,
        marker: str,
        data: bytes | None,
        timeout: float | None,
        listeners: Mapping[int, Listener | None],
    ) -> Result:
        engine = self._parts.engine
        streams = Streams(engine.hijack(f"/exec/{job}/start", {"Detach": False}))
        expired = threading.Event()

        def kill() -> None:
            if not self._underway.gone.is_set():
                helper.stop(engine, self._parts.helper.id, marker)

        def expire() -> None:
            expired.set()
            try:
                kill()
            finally:
                streams.close()

        timer = threading.Timer(timeout, expire) if timeout is not None else None
        try:
            with self._underway.holding(streams):
                if timer:
                    timer.start()
                if data is not None:
                    threading.Thread(target=_feed, args=(streams, data), daemon=True).start()
                kept, truncated = _collect(streams, listeners)
                status = await_status(engine, job, self._underway, expired)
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


def await_status(
    engine: DockerEngine, job: str, underway: Underway, expired: threading.Event | None = None
) -> int:
    """A command may close its output and go on."""
    pause = 0.001
    while not (expired and expired.is_set()):
        if underway.gone.is_set():
            raise EgressError("the sandbox ended first")
        with explained("ask how a command ended"):
            state = engine.api.exec_inspect(job)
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
