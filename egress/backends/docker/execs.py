"""Following the processes that the engine has started in a running container."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from egress.backends.docker import helper
from egress.backends.docker.engine import NO_DETACH_KEYS, DockerEngine, Streams, explained
from egress.backends.docker.helper import Reach
from egress.backends.docker.read_ahead import read_ahead
from egress.backends.docker.start_failures import NOT_STARTED, cannot_run
from egress.errors import EgressError
from egress.sandbox.commands import NOT_FOUND, NOT_RUNNABLE, STDERR, TIMED_OUT, Command, Exit


class ContainerEnded(EgressError):
    """The engine may never say how its commands ended."""


class Execs:
    """It holds the streams that are open into the sandbox: the engine may never close them."""

    def __init__(self, engine: DockerEngine) -> None:
        self.engine = engine
        self._open: set[Streams] = set()
        self._gone = threading.Event()

    def abandon(self) -> None:
        self._gone.set()
        for streams in self._open.copy():
            streams.close()

    def start(self, container: str, command: Command, ids: str) -> tuple[str, Streams]:
        """Gives the engine's id for it, and its streams."""
        with explained("start a command"):
            job = self.engine.api.exec_create(
                container,
                command.words,
                stdin=command.has_input,
                tty=command.terminal,
                user=ids,
                environment=command.env,
                workdir=command.folder,
                detach_keys=NO_DETACH_KEYS,
            )["Id"]
        return job, self.engine.start_exec(job, terminal=command.terminal)

    def await_start(self, job: str) -> dict[str, Any]:
        """The engine hands over the streams before there is a process."""
        return self.await_state(job, lambda state: state["Pid"] or _has_ended(state))

    def did_not_start(self, job: str) -> bool:
        """Its output must say so too, as Podman forgets the pid of any command that has ended."""
        state = self.await_start(job)
        return not state["Pid"] and state["ExitCode"] in (NOT_RUNNABLE, NOT_FOUND)

    def resize(self, job: str, columns: int, rows: int) -> None:
        with suppress(OSError, EgressError):
            self.await_start(job)
            self.engine.api.exec_resize(job, height=rows, width=columns)

    def hold(self, streams: Streams) -> None:
        self._open.add(streams)
        if self._gone.is_set():
            streams.close()

    @contextmanager
    def holding(self, streams: Streams) -> Iterator[None]:
        try:
            self.hold(streams)
            yield
        finally:
            self._open.discard(streams)

    def await_status(self, job: str) -> int:
        return int(self.await_state(job, _has_ended)["ExitCode"])

    def await_state(self, job: str, wanted: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        pause = 0.001
        while not self._gone.is_set():
            with explained("ask how a command ended"):
                state: dict[str, Any] = self.engine.api.exec_inspect(job)
            if wanted(state):
                return state
            time.sleep(pause := min(pause * 2, 0.25))
        raise ContainerEnded("the sandbox ended first")


class RunningCommand:
    """A `Process`. The helper knows it and its children by their `marker`."""

    def __init__(self, execs: Execs, job: str, streams: Streams, reach: Reach, marker: str) -> None:
        self._execs, self._job, self._streams = execs, job, streams
        self._reach, self._marker = reach, marker
        self._expired = self._cancelled = False
        self._exit: Exit | None = None
        self._killing = threading.Lock()
        self.write, self.end_input = streams.write, streams.end_input

    @contextmanager
    def followed(self, timeout: float | None) -> Iterator[None]:
        """Kills it after `timeout`, or if the block raises."""
        timer = threading.Timer(timeout, self._expire) if timeout is not None else None
        try:
            with self._execs.holding(self._streams):
                if timer:
                    timer.start()
                yield
        except BaseException:
            if not self._cancelled:
                self._kill()
            raise
        finally:
            if timer:
                timer.cancel()
                timer.join()
            with self._killing:
                self._streams.close()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        pieces = read_ahead(self._execs.engine, self._streams, f"exec/{self._job}")
        for stream, piece in pieces:
            if piece.startswith(NOT_STARTED) and self._execs.did_not_start(self._job):
                said = (piece + b"".join(rest for _, rest in pieces)).decode(errors="replace")
                failure = cannot_run(said)
                self._exit = Exit(failure.status) if failure else None
                stream, piece = STDERR, f"{failure or said.strip()}\n".encode()
            yield stream, piece
            break
        yield from pieces

    def resize(self, columns: int, rows: int) -> None:
        self._execs.resize(self._job, columns, rows)

    def cancel(self) -> None:
        if not self._exit:
            self._cancelled = True
            self._kill()

    def wait(self) -> Exit:
        """A command may close its output and go on."""
        if self._exit is None:
            state = self._execs.await_state(
                self._job, lambda state: self._expired or self._cancelled or _has_ended(state)
            )
            if self._cancelled:
                raise EgressError("it was killed, as its caller had left")
            self._exit = Exit(TIMED_OUT, True) if self._expired else Exit(state["ExitCode"])
        return self._exit

    def _expire(self) -> None:
        self._expired = True
        self._kill()

    def _kill(self) -> None:
        with self._killing:
            try:
                with suppress(EgressError):
                    self._execs.await_start(self._job)
                    helper.stop(self._execs.engine, self._reach, self._marker)
            finally:
                self._streams.close()


def _has_ended(state: dict[str, Any]) -> bool:
    return not state["Running"] and state["ExitCode"] is not None
