"""A run of one container that can be used while it lives, from this process and from others."""

import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from egress.errors import STATUS, EgressError
from egress.policy.model import PublishedPort
from egress.records import FileRecord
from egress.sandbox.commands import Process, SandboxEnded
from egress.sandbox.main_command import MainCommand
from egress.sandbox.recorded_commands import RecordedCommands
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Ending, Run
from egress.sandbox.run_server import RunServer
from egress.sandbox.run_socket import About
from egress.sandbox.workload import Workload

if TYPE_CHECKING:
    from egress.sandbox.named import NamedSandbox

STATUS_SECONDS = 2
"""How long the engine is given to report a command that has obeyed a stop, before the kill."""


class LiveRun[Kind: Workload](Run[Kind], ABC):
    """With a command in its plan, the caller reads `main` to its end and then closes the run."""

    def __init__(self, plan: RunPlan) -> None:
        self.closed = threading.Event()
        self.main: MainCommand | None = None
        self._server: RunServer | None = None
        self._is_new = False
        """Whether this start made the named sandbox, and has not yet proved possible."""
        self._stopped: str | None = None
        self._grace_over = threading.Event()
        self._failure: EgressError | None = None
        self._starting, self._releasing = ExitStack(), threading.RLock()
        try:
            if named := plan.named:
                self._starting.enter_context(named.files_locked())
                self._finish_dead_start(named)
                # Before there are any files, so that a kill leaves none that nothing describes.
                if plan.remembered and not named.exists():
                    self._is_new = True
                    named.remember(plan.remembered)
            super().__init__(self._make_workload(plan))
            with self.closed_on_error():
                self.resources.note_log()
                self.resources.remember()
                self._is_new = False
                if plan.command is not None:
                    self.main = self._make_main(self._await_grace)
        except BaseException:
            self._release(plan)
            raise

    @abstractmethod
    def _make_workload(self, plan: RunPlan) -> Kind:
        """It refuses the settings that the back end cannot honour."""

    @abstractmethod
    def _make_commands(self) -> RecordedCommands[Kind]:
        """Also after a `build` that failed."""

    @abstractmethod
    def _make_main(self, await_others: Callable[[], None]) -> MainCommand:
        """`await_others` is called between its end and the killing of the other commands."""

    def _finish_dead_start(self, named: "NamedSandbox") -> None:
        """For a back end that has named sandboxes: cleans up after a killed start."""

    def _remove_files(self, named: "NamedSandbox") -> None:
        """For a back end that has named sandboxes: removes all that it holds of this one."""

    @cached_property
    def commands(self) -> RecordedCommands[Kind]:
        return self._make_commands()

    def start(self) -> None:
        super().start()
        self.commands  # noqa: B018 - made before other threads ask for it
        if self.resources.only_waits:
            threading.Thread(target=self._await_pause_program, daemon=True).start()
        if self.main:
            self.main.start()
        self._server = RunServer(self, self.resources.run_lock.path)
        self._starting.close()

    def close(self, status: int = 0, message: str | None = None) -> Ending:
        with self._releasing:
            if self.closed.is_set():
                return super().close(status, message)
            try:
                return super().close(status, message or self._stopped)
            except EgressError as error:
                self._failure = error
                raise
            finally:
                with suppress(EgressError):
                    self.resources.note_log()
                self.commands.abandon()
                if self.main:
                    self.main.close()
                self._release(self.resources.plan)

    def about(self) -> About:
        plan, prepared = self.resources.plan, self.resources.prepared
        return About(
            run=prepared.run,
            folder=str(prepared.folder.path),
            name=plan.named.name if plan.named else None,
            pid=os.getpid(),
            terminal=plan.terminal,
            detached=plan.detached,
            ports=tuple((each.host_port, each.port) for each in self.resources.published.ports),
            ending=self._why_ended() or self._stopped,
        )

    @property
    def is_stopping(self) -> bool:
        """From the moment that `stop` is called."""
        return self._stopped is not None

    def check_alive(self) -> None:
        if why := self._why_ended():
            raise SandboxEnded(f"the sandbox has ended: {why}")

    def attach(self) -> AbstractContextManager[Process]:
        if not self.main:
            raise EgressError("this sandbox has no command of its own. Use `egress exec`.")
        return self.main.attached(self._await_status)

    def interrupt(self) -> None:
        if self.main:
            self.main.signal(signal.SIGINT)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self.commands.starting, self.resources.paused():
            yield

    def record_files(self, records: Iterable[FileRecord]) -> None:
        for record in records:
            self.resources.record(record)

    def publish(self, port: PublishedPort, user: str) -> None:
        self.resources.publish(port, user)

    def stop(self, user: str, seconds: float) -> None:
        """Every process gets SIGTERM, and is killed after `seconds`. Returns once it is closed."""
        workload = self.resources
        if self._stopped:
            self._grace_over.wait(min(seconds, threading.TIMEOUT_MAX))
        else:
            self._stopped = f"{user} ended it with `egress stop`"
            # Not in the middle of a pause, in which its files are being read or written.
            with self.commands.starting, suppress(EgressError):
                if not self.ending:
                    workload.terminate(seconds)
        self._grace_over.set()
        if self.main:
            self.main.has_status.wait(min(seconds, STATUS_SECONDS))
            workload.kill()
            self.closed.wait()
        else:
            self.close()
        if self._failure:
            raise self._failure

    def _why_ended(self) -> str | None:
        if not (ending := self.ending):
            return None
        how = f"its command exited with {ending.status}" if self.main else "it was closed"
        return ending.message or how

    def _await_grace(self) -> None:
        """The main command is often the first to obey a stop, and the others still get its time."""
        if self._stopped:
            self._grace_over.wait()

    def _await_status(self) -> int:
        self.closed.wait()
        return self.ending.status if self.ending else STATUS["failed"]

    def _await_pause_program(self) -> None:
        try:
            self.resources.wait()
            if not self.resources.was_killed:
                self.note_death()
        except EgressError as error:
            self.halt("failed", str(error))
        finally:
            self.commands.abandon()

    def _release(self, plan: RunPlan) -> None:
        if self.closed.is_set():
            return
        try:
            self._starting.close()
            if plan.named and self._is_new:
                self._remove_files(plan.named)
                plan.named.delete()
        finally:
            if plan.named:
                plan.named.release()
            self.closed.set()
            if self._server:
                self._server.close()
