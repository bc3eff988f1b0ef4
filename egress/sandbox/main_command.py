"""The command that a run was started with. The holder shares its streams with whoever attaches."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from egress.errors import EgressError
from egress.sandbox.commands import Exit

WAITING_PIECES = 256
STUCK_SECONDS = 10
"""A client that takes no output for this long is let go, as the workload waits for it."""


class MainCommand(ABC):
    """The run lasts as long as it does."""

    def __init__(self) -> None:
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
    def wait(self) -> int:
        """After its output has ended. No process of the workload's is left when this returns."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Raises OSError if it takes no more."""

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def _output(self) -> Iterable[tuple[int, bytes]]: ...

    @abstractmethod
    def _close_streams(self) -> None: ...

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """For the holder. Those who are attached get each piece too."""
        for piece in self._output():
            for each in self._attached.copy():
                each.offer(piece)
            yield piece

    def close(self) -> None:
        self._over = True
        self._close_streams()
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
