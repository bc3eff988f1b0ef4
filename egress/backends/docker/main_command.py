"""The command that a run was started with. The holder shares its streams with whoever attaches."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from egress.backends.docker import helper
from egress.backends.docker.engine import Streams
from egress.backends.docker.execs import ContainerEnded, Execs
from egress.backends.docker.gateway_containers import KILLED
from egress.backends.docker.read_ahead import read_ahead
from egress.backends.docker.workload import Workload, cannot_run
from egress.errors import EgressError
from egress.sandbox.commands import Command, Exit

WAITING_PIECES = 256
STUCK_SECONDS = 10
"""A client that takes no output for this long is let go, as the workload waits for it."""


class MainCommand(ABC):
    """The run lasts as long as it does."""

    _path: str
    """What the engine calls the process."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.streams: Streams | None = None
        self.has_status = threading.Event()
        """Set by `wait`, once killing the container can no longer change the answer."""
        self._attached: set[Attachment] = set()
        self._over = False

    @abstractmethod
    def start(self) -> None:
        """Once the container has started. Raises CannotRun."""

    @abstractmethod
    def signal(self, number: int) -> None: ...

    @abstractmethod
    def resize(self, columns: int, rows: int) -> None: ...

    @abstractmethod
    def wait(self) -> int: ...

    def write(self, data: bytes) -> None:
        assert self.streams
        self.streams.write(data)

    def end_input(self) -> None:
        assert self.streams
        self.streams.end_input()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """For the holder. Those who are attached get each piece too."""
        for piece in read_ahead(self.workload.engine, self.streams or (), self._path):
            for each in self._attached.copy():
                each.offer(piece)
            yield piece

    def close(self) -> None:
        self._over = True
        if self.streams:
            self.streams.close()
        for each in self._attached.copy():
            each.end()

    @contextmanager
    def attached(self, await_status: Callable[[], int]) -> Iterator["Attachment"]:
        self._attached.add(attachment := Attachment(self, await_status))
        try:
            if self._over:
                attachment.end()
            yield attachment
        finally:
            self._attached.discard(attachment)


class ContainersProcess(MainCommand):
    """Made before the container starts, so that nothing is missed."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.streams = workload.engine.attach(workload.id, terminal=workload.plan.terminal)
        self._path = f"containers/{workload.id}"

    def start(self) -> None:
        pass

    def signal(self, number: int) -> None:
        self.workload.signal(number)

    def resize(self, columns: int, rows: int) -> None:
        with suppress(OSError):
            self.workload.engine.api.resize(self.workload.id, height=rows, width=columns)

    def wait(self) -> int:
        status = self.workload.wait()
        self.has_status.set()
        return status


class FirstCommand(MainCommand):
    """In a container that only waits: the first of its commands, after the image's entry point."""

    def __init__(self, workload: Workload, execs: Execs, await_others: Callable[[], None]) -> None:
        """`await_others` is called between its end and the killing of the other commands."""
        super().__init__(workload)
        self._execs, self._await_others = execs, await_others

    def start(self) -> None:
        workload = self.workload
        words = (*workload.entry_point, *(workload.words or workload.images_command))
        command = Command(words=words, has_input=True, terminal=workload.plan.terminal)
        self._job, self.streams = self._execs.start(workload.id, command, workload.account.ids)
        self._path = f"exec/{self._job}"
        self._execs.hold(self.streams)
        if self._execs.did_not_start(self._job):
            said = b"".join(piece for _, piece in self.streams).decode(errors="replace")
            raise cannot_run(said) or EgressError(f"Docker could not start the workload: {said}")

    def signal(self, number: int) -> None:
        with suppress(EgressError):
            helper.stop(self.workload.engine, self.workload.helper.id, "--first", int(number))

    def resize(self, columns: int, rows: int) -> None:
        self._execs.resize(self._job, columns, rows)

    def wait(self) -> int:
        try:
            status = self._execs.await_status(self._job)
            self.has_status.set()
            self._await_others()
        except ContainerEnded:
            status = KILLED
        # The engine tells only of a container that has ended whether it ran out of memory.
        self.workload.kill()
        self.workload.wait()
        return status


class Attachment:
    """A `Process` that is only looked at: cancelling it or ending its input leaves the command."""

    def __init__(self, main: MainCommand, await_status: Callable[[], int]) -> None:
        self._pieces: queue.Queue[tuple[int, bytes] | None] = queue.Queue(WAITING_PIECES)
        self._await_status = await_status
        self._over = False
        self._left: str | None = None
        self.write, self.resize = main.write, main.resize

    def offer(self, piece: tuple[int, bytes]) -> None:
        try:
            if not self._over:
                self._pieces.put(piece, timeout=STUCK_SECONDS)
        except queue.Full:
            self._leave(f"no output was taken for {STUCK_SECONDS} seconds")

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        while not (self._over and self._pieces.empty()) and (piece := self._pieces.get()):
            yield piece

    def end(self) -> None:
        self._over = True
        with suppress(queue.Full):
            self._pieces.put_nowait(None)

    def end_input(self) -> None:
        pass

    def cancel(self) -> None:
        self._leave("its caller has left")

    def wait(self) -> Exit:
        if self._left:
            raise EgressError(f"detached, as {self._left}. The sandbox goes on.")
        return Exit(self._await_status())

    def _leave(self, why: str) -> None:
        self._left = why
        self.end()
