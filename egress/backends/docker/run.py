"""One run's life: it starts, something ends it, its log is sealed, and nothing is left."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import cast

import msgspec
from msgspec.structs import replace

from egress.backends.docker import standby
from egress.backends.docker.limits import LimitWatch
from egress.backends.docker.startup import Startup
from egress.backends.docker.workload import CannotRun
from egress.errors import EgressError
from egress.records import RunOutcome

STATUS = {"stopped": 123, "timeout": 124, "failed": 125}
CAUSE_SECONDS = 5


@dataclass(frozen=True)
class Ending:
    """How a run ended. `status` is what `egress run` exits with."""

    outcome: RunOutcome
    status: int
    message: str | None = None


class Run[Parts: Startup]:
    def __init__(self, parts: Parts) -> None:
        """Builds everything, and does not yet start the workload."""
        self._limits: LimitWatch | None = None
        self._standby: subprocess.Popen[bytes] | None = None
        self._verdict = str(parts.run_lock.path / "verdict")
        self._deciding, self._closing = threading.Lock(), threading.Lock()
        self._over = threading.Event()
        self._started = self._closed = False
        self.ending: Ending | None = None
        self.changes: str | None = None
        self.parts = parts
        try:
            with self._diagnosed():
                self.parts.build(lambda halted: self.halt(halted.outcome, halted.message))
        except BaseException as error:
            with suppress(EgressError):
                self.abort(error)
            raise

    def start(self) -> None:
        with self._diagnosed():
            self.parts.start()
        self._started = True
        if self.ending:
            self.parts.kill()
        self._watch_limits()

    def halt(self, outcome: RunOutcome, message: str) -> None:
        """Ends the workload now. The first reason given is the one that is told."""
        if self._end(outcome, message) and self._started:
            self.parts.kill()

    def abort(self, error: BaseException) -> None:
        told = isinstance(error, EgressError | KeyboardInterrupt) and str(error)
        self._end("failed", told or type(error).__name__)
        self.close()

    def check_gateway_and_tripwire(self) -> None:
        """A workload that was killed may have died with the tripwire, or with the gateway."""
        if not self.parts.tripwire.flush() and not self._over.wait(CAUSE_SECONDS):
            self.halt("failed", "the tripwire died, and the workload with it")

    def ran_out_of_time(self) -> bool:
        if ending := self._standbys_ending():
            self._decide(ending)
        return self.ending is not None and self.ending.outcome == "timeout"

    def note_death(self) -> None:
        """A workload that only waits for commands has ended, and we may not have asked for it."""
        if not self.ending and not self._closed:
            self.check_gateway_and_tripwire()
            self.halt("failed", "a command killed the process that keeps the sandbox alive")

    def close(self, status: int = 0, message: str | None = None) -> Ending:
        """`status` is the workload's own, if it has ended by itself."""
        with self._closing:
            if not self._closed:
                self._closed = True
                try:
                    self._seal(Ending("exited", status, message))
                finally:
                    self._stop_watching()
                    self.parts.dismantle()
                self._collect()
        return self.ending or Ending("exited", status, message)

    @contextmanager
    def _diagnosed(self) -> Iterator[None]:
        try:
            yield
        except CannotRun:
            raise
        except EgressError as error:
            raise self.parts.cause_of(error) from None

    def _seal(self, exited: Ending) -> None:
        if self._started:
            # So that the log is sealed after the last thing that the workload could do.
            self.parts.kill()
            self.check_gateway_and_tripwire()
        self._decide(exited)
        client, ending = self.parts.gateway_client, self.ending or exited
        if client:
            # A workload that only waits for commands has no status of its own.
            closed = ending.outcome == "exited" and self.parts.plan.command is None
            client.finish(ending.outcome, None if closed else ending.status, ending.message)
            if (halted := client.halted) and ending.outcome == "exited":
                self.ending = Ending(halted.outcome, STATUS[halted.outcome], halted.message)

    def _collect(self) -> None:
        if self.parts.workspace:
            from egress.workspace.collect import collect

            self.changes = str(collect(self.parts.prepared.folder))

    def _end(self, outcome: RunOutcome, message: str) -> bool:
        return self._decide(Ending(outcome, STATUS[outcome], message))

    def _decide(self, ending: Ending) -> bool:
        with self._deciding:
            first = self.ending is None
            self.ending = self.ending or self._standbys_ending() or ending
        self._over.set()
        return first

    def _watch_limits(self) -> None:
        """Here, and in another process that takes over whenever this one is suspended."""
        parts = self.parts
        watched = replace(parts.watched, deadline=time.monotonic() + parts.watched.timeout)
        command = [sys.executable, "-P", "-m", standby.__name__, self._verdict]
        self._standby = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._beat(msgspec.json.encode(watched) + b"\n")
        threading.Thread(target=self._keep_beating, daemon=True).start()
        self._limits = LimitWatch(
            parts.engine, watched, decide=self._end, kill=parts.kill, notify=parts.plan.notify
        )
        self._limits.start(self._over)

    def _keep_beating(self) -> None:
        while not self._closed:
            self._beat(b".")
            time.sleep(standby.BEAT_SECONDS)

    def _beat(self, data: bytes) -> None:
        with suppress(OSError, ValueError):
            if self._standby and self._standby.stdin:
                self._standby.stdin.write(data)

    def _stop_watching(self) -> None:
        """No container is made after this, so the cleaning up finds them all."""
        if self._limits:
            self._limits.sizes.close()
        if self._standby:
            with self._standby:
                self._standby.kill()

    def _standbys_ending(self) -> Ending | None:
        try:
            outcome, _, message = os.readlink(self._verdict).partition(" ")  # noqa: PTH115
        except OSError:
            return None
        return Ending(cast("RunOutcome", outcome), STATUS[outcome], message)
