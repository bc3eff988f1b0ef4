"""The run behind a `Sandbox`: one that this process holds, or one that another does."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import cast

from egress.audit import reader
from egress.audit.folder import RunFolder
from egress.backends import new_run
from egress.errors import STATUS, EgressError
from egress.launch.whereabouts import user_name
from egress.policy.model import PublishedPort
from egress.records import AnyRecord, EndRecord, RunOutcome
from egress.sandbox.commands import KILLED, Commands, Result, SandboxEnded
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Ending
from egress.sandbox.run_client import RunClient

BATCH = 200
"""How many records are read at a time: enough to be worth a thread, in the async form."""
SIGNALLED = 128
"""A status above this may mean that the sandbox's end killed the command."""

Batches = Generator[list[AnyRecord], None, None]


class StartedRun(ABC):
    id: str
    folder: RunFolder
    commands: Commands

    @property
    @abstractmethod
    def ending(self) -> Ending | None: ...

    @abstractmethod
    def check_alive(self) -> None:
        """Raises SandboxEnded."""

    @abstractmethod
    def check_result(self, result: Result) -> None:
        """Raises SandboxEnded if that, and not the command, is the cause of the result."""

    @abstractmethod
    def publish(self, port: PublishedPort) -> None: ...

    @abstractmethod
    def stop(self, seconds: float) -> None: ...

    @abstractmethod
    def close(self, failure: str | None) -> None: ...

    @abstractmethod
    def _has_all_records(self) -> bool: ...

    @abstractmethod
    def _diagnose(self) -> None:
        """After an error, raises SandboxEnded if that is its cause."""

    @contextmanager
    def while_alive(self) -> Iterator[None]:
        self.check_alive()
        try:
            yield
        except EgressError:
            self._diagnose()
            raise

    def events(self, follow: bool) -> Batches:
        """While it follows a quiet log, it gives empty batches, so that a reader can stop."""
        log, over = self.folder.log, threading.Event()
        batch: list[AnyRecord] = []
        for line in reader.follow_lines(log, over) if follow else reader.read_lines(log):
            if line is not None:
                batch.append(cast(AnyRecord, record := reader.parse(line)))
                if follow and isinstance(record, EndRecord):
                    break
            elif self._has_all_records():
                over.set()
            if line is None or len(batch) == BATCH:
                yield batch
                batch = []
        yield batch


class HeldRun(StartedRun):
    def __init__(self, plan: RunPlan) -> None:
        self._run = run = new_run(plan)
        with run.closed_on_error():
            run.start()
        self.id, self.folder = run.resources.prepared.run, run.resources.prepared.folder
        self.commands = run.commands

    @property
    def ending(self) -> Ending | None:
        return self._run.ending

    def check_alive(self) -> None:
        if self._run.is_stopping:
            self._run.closed.wait()  # So that whoever catches the error finds an `ending`.
        self._run.check_alive()

    def check_result(self, result: Result) -> None:
        if result.status == KILLED and not self._run.is_stopping:
            self._run.check_gateway_and_tripwire()
        if result.status > SIGNALLED or self._run.ran_out_of_time():
            self.check_alive()

    def publish(self, port: PublishedPort) -> None:
        self._run.publish(port, user_name())

    def stop(self, seconds: float) -> None:
        try:
            if not self._run.closed.is_set():
                self._run.stop(user_name(), seconds)
        finally:
            self._run.close()

    def close(self, failure: str | None) -> None:
        if failure and not self._run.is_stopping:
            self._run.halt("failed", failure)
        self._run.close()

    def events(self, follow: bool) -> Batches:
        if not self.ending:
            self._run.resources.flush_tripwire()
        return super().events(follow)

    def _has_all_records(self) -> bool:
        return self._run.closed.is_set()

    def _diagnose(self) -> None:
        if not self.ending and not self._run.is_stopping:
            self._run.check_gateway_and_tripwire()
        self.check_alive()


class ConnectedRun(StartedRun):
    def __init__(self, ref: str) -> None:
        self.commands = self._client = RunClient.find(ref)
        self.id, self.folder = self._client.about.run, self._client.folder
        self.name = self._client.about.name
        self._left = False

    @property
    def ending(self) -> Ending | None:
        if reader.is_live(self.folder.log):
            return None
        with suppress(FileNotFoundError):
            if end := reader.end_record(self.folder.log):
                status = STATUS.get(end.outcome, 0) if end.status is None else end.status
                return Ending(cast(RunOutcome, end.outcome), status, end.message)
        return Ending("failed", STATUS["failed"], "the process that held it is gone")

    def check_alive(self) -> None:
        if self._left and not self.ending:
            raise SandboxEnded("this connection has been closed. Use `Sandbox.connect` again.")
        if ending := self.ending:
            raise SandboxEnded(f"the sandbox has ended: {ending.message or 'it was closed'}")

    def check_result(self, result: Result) -> None:
        if result.status > SIGNALLED:
            with self.while_alive():
                self._client.check_alive()

    def publish(self, port: PublishedPort) -> None:
        self._client.publish(port.host_port, port.port, user_name())

    def stop(self, seconds: float) -> None:
        self._client.stop(user_name(), seconds)

    def close(self, failure: str | None) -> None:
        self._left = True

    def _has_all_records(self) -> bool:
        return self._left or not reader.is_live(self.folder.log)

    def _diagnose(self) -> None:
        self.check_alive()
