"""Ending a workload that passes its time limit or its disk limit. A back end measures and kills."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from egress.errors import EgressError
from egress.policy.units import format_duration, format_size
from egress.records import RunOutcome
from egress.sandbox.commands import GRACE_SECONDS

LONGEST_WARNING, SHORTEST_WARNING = 300, 6
"""The time limit is announced when a tenth of it is left, within these bounds in seconds."""
FASTEST_WRITE = 10**9
"""Bytes a second. The next look is due when the room left could have been filled at this rate."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 60
FAILED_LOOKS = 10
"""One can fail because a container has just gone. After this many in a row, nobody is watching."""


class Bounds(Protocol):
    @property
    def timeout(self) -> float: ...

    @property
    def deadline(self) -> float:
        """On the monotonic clock."""

    @property
    def disk(self) -> int: ...

    @property
    def spare(self) -> int:
        """What is allowed beyond `disk`."""


class BaseLimitWatch(ABC):
    """Watches both limits in the background, from `start` until `over` is set."""

    def __init__(
        self,
        bounds: Bounds,
        over: threading.Event,
        decide: Callable[[RunOutcome, str], bool],
        kill: Callable[[], None],
        notify: Callable[[str], None],
    ) -> None:
        """`decide` is told why the run ends, and says whether that is the first reason given."""
        self._bounds, self._over = bounds, over
        self._decide, self.kill, self._notify = decide, kill, notify

    @abstractmethod
    def _is_running(self) -> bool: ...

    @abstractmethod
    def _terminate(self) -> None:
        """Sends SIGTERM, and waits for at most GRACE_SECONDS."""

    @abstractmethod
    def _disk_used(self) -> int: ...

    def _disk_used_before(self) -> int:
        return 0

    def start(self, *, at_once: bool = False) -> None:
        """`at_once` is for a workload that has been running already, and may have no room left."""
        threading.Thread(target=self._watch_clock, daemon=True).start()
        threading.Thread(target=self._watch_disk, args=(at_once,), daemon=True).start()

    def _watch_clock(self) -> None:
        timeout, deadline = self._bounds.timeout, self._bounds.deadline
        limit = f"its time limit of {format_duration(timeout)}"
        warning = min(round(timeout / 10), LONGEST_WARNING)
        if warning >= SHORTEST_WARNING:
            if self._wait_until(deadline - warning):
                return
            if (left := round(deadline - time.monotonic())) > 0:
                self._notify(f"the run reaches {limit} in {format_duration(left)}")
        if self._wait_until(deadline):
            return
        # While we were suspended, it may have ended in good time.
        with suppress(EgressError):
            while not self._is_running():
                if self._over.wait(1):
                    return
        if self._decide("timeout", f"the run reached {limit} (see --timeout)"):
            try:
                self._notify(
                    f"time is up: the workload gets SIGTERM, and is killed in {GRACE_SECONDS}s"
                )
                self._terminate()
            finally:
                self.kill()

    def _wait_until(self, moment: float) -> bool:
        """Whether the run was over first."""
        return self._over.wait(min(max(moment - time.monotonic(), 0), threading.TIMEOUT_MAX))

    def _watch_disk(self, at_once: bool) -> None:
        outcome: RunOutcome = "stopped"
        try:
            if (used := self._await_excess(at_once)) is None:
                return
            sizes = f"{format_size(used)}, past its disk limit of {format_size(self._bounds.disk)}"
            why = f"the workload has written {sizes} (see --disk)"
        except Exception as error:  # A limit that nobody watches is none.
            outcome, why = "failed", f"the workload's disk use could not be measured ({error!r})"
        if self._decide(outcome, why):
            self.kill()

    def _await_excess(self, at_once: bool) -> int | None:
        """The disk use that passed the limit. None if the run was over first."""
        limit, cost, failures = self._bounds.disk + self._bounds.spare, 0.0, 0
        used = limit if at_once else min(self._disk_used_before(), limit)
        while used <= limit:
            pause = min((limit - used) / FASTEST_WRITE, LONGEST_PAUSE)
            if self._over.wait(max(0 if failures else pause, SHORTEST_PAUSE, cost)):
                return None
            began = time.monotonic()
            try:
                used, failures = self._disk_used(), 0
            except EgressError:
                if (failures := failures + 1) == FAILED_LOOKS:
                    raise
            cost = time.monotonic() - began
        return used
