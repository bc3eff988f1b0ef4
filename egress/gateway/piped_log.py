"""A log whose file is on the host: its lines go up the pipe, and the host confirms them."""

import asyncio
from collections import deque
from dataclasses import dataclass

from egress.audit.log_file import LogUnwritable
from egress.gateway.host_pipe import HostPipe
from egress.gateway.messages import Append
from egress.gateway.wire import Confirmation

MAX_UNCONFIRMED = 32 * 10**6
"""Bytes. Requests wait for the host, so only a workload that keeps giving up on them gets here."""
UNHURRIED_SECONDS = 0.002
"""Lines that nobody waits for stay so long, as one request's outcome can go with the next one."""


@dataclass(slots=True)
class _Batch:
    size: int = 0
    confirmation: Confirmation | None = None


class PipedLog:
    """Lines go in batches: at the end of the event loop's turn, if anyone waits for them."""

    def __init__(self, pipe: HostPipe) -> None:
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._unsent: list[bytes] = []
        self._batches: deque[_Batch] = deque()
        """Those that are not confirmed, oldest first. The last may still be unsent."""
        self._unconfirmed = 0
        self._timer: asyncio.TimerHandle | None = None
        self._broken: str | None = None

    def append(self, lines: bytes) -> None:
        self.check()
        if max(self._unconfirmed, self._pipe.unsent) > MAX_UNCONFIRMED:
            raise LogUnwritable(
                "Too many records were waiting for the host, which was suspended or too slow, "
                "so nothing more passes."
            )
        if not self._unsent:
            self._batches.append(_Batch())
            self._timer = self._loop.call_later(UNHURRIED_SECONDS, self.flush)
        self._unsent.append(lines)
        self._batches[-1].size += len(lines)
        self._unconfirmed += len(lines)

    def flush(self) -> None:
        if self._unsent and self._timer:
            self._timer.cancel()
            self._pipe.send(Append(b"".join(self._unsent).decode("ascii")))
            self._unsent.clear()

    def confirmation(self) -> Confirmation | None:
        """Of all that has been appended so far. None if there is nothing to wait for."""
        if not self._batches:
            return None
        last = self._batches[-1]
        if not last.confirmation:
            last.confirmation = self._loop.create_future()
            self._loop.call_soon(self.flush)
        return last.confirmation

    def confirm(self) -> None:
        """The oldest batch is in the file."""
        if self._batches:
            batch = self._batches.popleft()
            self._unconfirmed -= batch.size
            if batch.confirmation:
                batch.confirmation.set_result(None)

    def fail(self, why: str) -> None:
        """No more will be confirmed."""
        self.flush()
        self._broken = self._broken or why
        while self._batches:
            if confirmation := self._batches.popleft().confirmation:
                confirmation.set_result(self._broken)

    def check(self) -> None:
        if self._broken:
            raise LogUnwritable(self._broken)

    def sync(self) -> None:
        """The host does that by itself."""

    def close(self) -> None:
        self.flush()
