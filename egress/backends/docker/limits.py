"""Ending a workload that passes its time limit or its disk limit."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from docker.errors import APIError
from msgspec import Struct

from egress.backends.docker import helper
from egress.backends.docker.disk import DiskWatch, VolumeSizes
from egress.backends.docker.engine import DockerEngine, explained
from egress.errors import EgressError
from egress.policy.units import format_duration, format_size
from egress.records import RunOutcome

GRACE_SECONDS = 10
"""From SIGTERM to SIGKILL, as with `docker stop`."""
LONGEST_WARNING, SHORTEST_WARNING = 300, 6
"""The time limit is announced when a tenth of it is left, within these bounds in seconds."""
PAUSE = 0.1


class Watched(Struct, frozen=True, kw_only=True):
    """A workload and its limits, as plain data that another process can be given."""

    label: str
    """That of the workload's containers."""
    tripwire: str
    helper: str | None
    own_image: str
    usage_labels: dict[str, str]
    folders: dict[str, int]
    """The writable folders, each with its size before the run."""
    volumes: dict[str, int]
    disk: int
    timeout: float
    deadline: float = 0
    """On the monotonic clock, which a machine's processes share."""


class LimitWatch:
    def __init__(
        self,
        engine: DockerEngine,
        watched: Watched,
        *,
        decide: Callable[[RunOutcome, str], bool],
        kill: Callable[[], None] | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`decide` is told why the run ends, and says whether that is the first reason given."""
        self._engine, self._watched = engine, watched
        self._decide, self._notify = decide, notify
        self.kill = kill or (lambda: self._signal(signal.SIGKILL))
        self.sizes = VolumeSizes(engine, watched.usage_labels, watched.own_image)

    def start(self, over: threading.Event, *, at_once: bool = False) -> None:
        """It watches in the background until `over` is set."""
        threading.Thread(target=self._watch_clock, args=(over,), daemon=True).start()
        threading.Thread(target=self._watch_disk, args=(over, at_once), daemon=True).start()

    def _watch_clock(self, over: threading.Event) -> None:
        timeout, deadline = self._watched.timeout, self._watched.deadline
        limit = f"its time limit of {format_duration(timeout)}"
        warning = min(round(timeout / 10), LONGEST_WARNING)
        if warning >= SHORTEST_WARNING:
            if _wait_until(deadline - warning, over):
                return
            if (left := round(deadline - time.monotonic())) > 0:
                self._notify(f"the run reaches {limit} in {format_duration(left)}")
        if _wait_until(deadline, over):
            return
        # While we were suspended, it may have ended in good time.
        with suppress(EgressError):
            while not self._running():
                if over.wait(1):
                    return
        if self._decide("timeout", f"the run reached {limit} (see --timeout)"):
            try:
                self._notify(
                    f"time is up: the workload gets SIGTERM, and is killed in {GRACE_SECONDS}s"
                )
                self._terminate()
            finally:
                self.kill()

    def _terminate(self) -> None:
        if self._watched.helper:
            # The container's own process only waits, and its end would kill the commands.
            helper.stop(self._engine, self._watched.helper, "--all", GRACE_SECONDS)
            return
        self._signal(signal.SIGTERM)
        killed_at = time.monotonic() + GRACE_SECONDS
        with suppress(EgressError):
            while self._running() and time.monotonic() < killed_at:
                time.sleep(PAUSE)

    def _watch_disk(self, over: threading.Event, at_once: bool) -> None:
        watched = self._watched

        def halt(outcome: RunOutcome, message: str) -> None:
            if self._decide(outcome, message):
                self.kill()

        def on_excess(used: int) -> None:
            sizes = f"{format_size(used)}, past its disk limit of {format_size(watched.disk)}"
            halt("stopped", f"the workload has written {sizes} (see --disk)")

        disk = DiskWatch(
            self._engine,
            self.sizes,
            containers=lambda: [each["Id"] for each in self._containers()],
            folders=watched.folders,
            volumes=watched.volumes,
            limit=watched.disk,
        )
        try:
            disk.watch(over, on_excess, at_once=at_once)
        except Exception as error:  # A limit that nobody watches is none.
            halt("failed", f"the workload's disk use could not be measured ({error!r})")

    def _signal(self, number: int) -> None:
        # One may have just ended; and if the engine is gone, waiting for them says so.
        with suppress(EgressError, OSError):
            for container in self._running():
                with suppress(APIError):
                    self._engine.api.kill(container, int(number))

    def _running(self) -> list[str]:
        live = ("running", "paused", "restarting")
        return [each["Id"] for each in self._containers() if each["State"] in live]

    def _containers(self) -> list[dict[str, Any]]:
        with explained("list the workload's containers"):
            found = self._engine.api.containers(all=True, filters={"label": self._watched.label})
        inside = f"container:{self._watched.tripwire}"
        return [each for each in found if each["HostConfig"]["NetworkMode"] == inside]


def _wait_until(moment: float, over: threading.Event) -> bool:
    """Whether `over` came first."""
    return over.wait(min(max(moment - time.monotonic(), 0), threading.TIMEOUT_MAX))
