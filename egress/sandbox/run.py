"""One run's life: it starts, something ends it, its log is sealed, and nothing is left."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import cast

from egress.audit.attached import sha256_of
from egress.errors import STATUS, EgressError
from egress.records import RunOutcome
from egress.sandbox.resources import Resources

CAUSE_SECONDS = 5
"""How long a dead tripwire is given to turn out to be the effect of a dead gateway."""


@dataclass(frozen=True)
class Ending:
    """How a run ended. `status` is what `egress run` exits with."""

    outcome: RunOutcome
    status: int
    message: str | None = None


class CannotRun(EgressError):
    """The command is not in the image, or is no program. `status` is what a shell would give."""

    def __init__(self, why: str, status: int) -> None:
        super().__init__(why)
        self.status = status


class Run[Kind: Resources]:
    """Takes a back end's resources through that life, in order, whichever thread ends it."""

    def __init__(self, resources: Kind) -> None:
        """Builds everything, and does not yet start the workload."""
        self._deciding, self._closing = threading.Lock(), threading.Lock()
        self._over = threading.Event()
        self._started = self._closed = False
        self.ending: Ending | None = None
        self.changes: str | None = None
        self.resources = resources
        with self.closed_on_error(), self._diagnosed():
            resources.published.reserve(resources.plan.policy.sandbox.publish)
            resources.build(lambda halted: self.halt(halted.outcome, halted.message))

    def start(self) -> None:
        with self._diagnosed():
            self.resources.published.open_reserved()
            self.resources.start()
        self._started = True
        if self.ending:
            self.resources.kill()
        self.resources.watch_limits(self._over, self._end)

    def halt(self, outcome: RunOutcome, message: str) -> None:
        """Ends the workload now. The first reason given is the one that is told."""
        if self._end(outcome, message) and self._started:
            self.resources.kill()

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            told = isinstance(error, EgressError | KeyboardInterrupt) and str(error)
            self._end("failed", told or type(error).__name__)
            with suppress(EgressError):
                self.close()
            raise

    def check_gateway_and_tripwire(self) -> None:
        """A workload that was killed may have died with the tripwire, or with the gateway."""
        if not self.resources.flush_tripwire() and not self._over.wait(CAUSE_SECONDS):
            self.halt("failed", "the tripwire died, and the workload with it")

    def ran_out_of_time(self) -> bool:
        if ending := self._ending_while_suspended():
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
                self._wind_up(Ending("exited", status, message))
        return self.ending or Ending("exited", status, message)

    @contextmanager
    def _diagnosed(self) -> Iterator[None]:
        try:
            yield
        except CannotRun:
            raise
        except EgressError as error:
            raise self.resources.cause_of(error) from None

    def _wind_up(self, exited: Ending) -> None:
        """The changes are known only once all else is gone, and the log's end waits for them."""
        resources, changes_sha256 = self.resources, None
        has_changes = bool(resources.workspace and not resources.plan.named)
        try:
            try:
                self._stop_gateway(exited, has_changes)
            finally:
                resources.published.close()
                resources.remove()
            if has_changes:
                from egress.workspace.collect import collect

                self.changes = str(collect(folder := resources.prepared.folder))
                changes_sha256 = sha256_of(folder.changes)
        finally:
            if client := resources.gateway_client:
                client.seal(changes_sha256)
                if (halted := client.halted) and (self.ending or exited).outcome == "exited":
                    self.ending = Ending(halted.outcome, STATUS[halted.outcome], halted.message)

    def _stop_gateway(self, exited: Ending, has_changes: bool) -> None:
        if self._started:
            # So that the log is sealed after the last thing that the workload could do.
            self.resources.kill()
            self.check_gateway_and_tripwire()
        self._decide(exited)
        client, ending = self.resources.gateway_client, self.ending or exited
        if client:
            # A workload that only waits for commands has no status of its own.
            closed = ending.outcome == "exited" and self.resources.plan.command is None
            status = None if closed else ending.status
            client.finish(ending.outcome, status, ending.message, has_changes=has_changes)

    def _end(self, outcome: RunOutcome, message: str) -> bool:
        return self._decide(Ending(outcome, STATUS[outcome], message))

    def _decide(self, ending: Ending) -> bool:
        with self._deciding:
            first = self.ending is None
            self.ending = self.ending or self._ending_while_suspended() or ending
        self._over.set()
        return first

    def _ending_while_suspended(self) -> Ending | None:
        try:
            outcome, _, message = os.readlink(self.resources.verdict).partition(" ")  # noqa: PTH115
        except OSError:
            return None
        return Ending(cast("RunOutcome", outcome), STATUS[outcome], message)
