"""The streams of a container's own command, which the holder shares with whoever attaches."""

import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from egress.backends.docker.single_container import SingleContainer
from egress.errors import EgressError
from egress.sandbox.commands import Exit

WAITING_PIECES = 256
STUCK_SECONDS = 10
"""A client that takes no output for this long is let go, as the workload waits for it."""


class MainCommand:
    """Made before the container starts, so that nothing is missed."""

    def __init__(self, workload: SingleContainer) -> None:
        self.workload = workload
        self.streams = workload.engine.attach(workload.id, terminal=workload.plan.terminal)
        self._attached: set[Attachment] = set()
        self._over = False

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """For the holder. Those who are attached get each piece too."""
        for piece in self.streams:
            for each in self._attached.copy():
                each.offer(piece)
            yield piece

    def close(self) -> None:
        self._over = True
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


class Attachment:
    """A `Process` that is only looked at: cancelling it or ending its input leaves the command."""

    def __init__(self, main: MainCommand, await_status: Callable[[], int]) -> None:
        self._pieces: queue.Queue[tuple[int, bytes] | None] = queue.Queue(WAITING_PIECES)
        self._await_status = await_status
        self._over = False
        self._left: str | None = None
        self.write, self.resize = main.streams.write, main.workload.resize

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
