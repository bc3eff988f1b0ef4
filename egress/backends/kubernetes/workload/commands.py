"""The commands of a workload in a pod: its main one, and those that are run beside it."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from egress.backends.kubernetes.pod_link import WorkloadGone
from egress.backends.kubernetes.workload.pod import PodWorkload
from egress.backends.kubernetes.workload.process import End, PodProcess
from egress.errors import EgressError
from egress.sandbox.accounts import Account
from egress.sandbox.commands import KILLED, Command, Process, UnknownUser
from egress.sandbox.main_command import MainCommand
from egress.sandbox.recorded_commands import RecordedCommands
from egress.sandbox.run import CannotRun
from egress.threads import in_background

DEFAULT_COMMAND = ("sh",)
"""That of the default image."""


def _start(workload: PodWorkload, command: Command, *, is_main: bool = False) -> PodProcess:
    env = ({"TERM": "xterm"} if command.terminal else {}) | workload.env | command.env
    request = {"words": command.words, "env": env, "terminal": command.terminal, "main": is_main}
    process = PodProcess(workload.link, request | {"folder": command.folder})
    if not command.has_input and not command.terminal:
        process.end_input()
    return process


class PodCommands(RecordedCommands[PodWorkload]):
    def abandon(self) -> None:
        """The relay tells each that it has ended, and if that is gone their channels close."""

    @contextmanager
    def _launch(self, command: Command, account: Account) -> Iterator[Process]:
        with self.starting:
            process = _start(self._workload, command)
        with process.followed(command.timeout):
            yield process

    def _read(self, path: str, limit: int, ids: str) -> bytes:
        return self._workload.files.read(path, limit)

    def _write(
        self, path: str, content: bytes, mode: int | None, ids: str, opened: Callable[[], None]
    ) -> None:
        self._workload.files.write(path, content, mode, opened)

    def _other_account(self, user: str) -> Account:
        own = self._workload.account
        who, _, group = user.strip().partition(":")
        if who in (own.name, str(own.uid)) and group in ("", own.name, str(own.gid)):
            return own
        raise UnknownUser(
            f"on Kubernetes a sandbox has one user, {own.name} ({own.ids}), and nothing can run "
            f"as {user!r}. Leave the user out, or use --backend docker."
        )


class PodMainCommand(MainCommand):
    def __init__(self, workload: PodWorkload, await_others: Callable[[], None]) -> None:
        """`await_others` is called between its end and the killing of the other commands."""
        super().__init__()
        self._workload, self._await_others = workload, await_others
        self._words = tuple(map(workload.with_dummies, workload.plan.command or DEFAULT_COMMAND))
        self._process: PodProcess | None = None
        self._status, self._all_dead = KILLED, threading.Event()

    def start(self) -> None:
        workload = self._workload
        command = Command(
            words=self._words,
            folder=workload.working_folder,
            has_input=True,
            terminal=workload.plan.terminal,
        )
        try:
            self._process = process = _start(workload, command, is_main=True)
        except WorkloadGone:  # The run has its reason, and the command no output.
            workload.wait()
            self._all_dead.set()
            return
        if why := process.why_not_started():
            raise CannotRun(why, process.wait().status)
        in_background(self._await_end, process)

    def signal(self, number: int) -> None:
        if self._process:
            self._process.signal(number)

    def resize(self, columns: int, rows: int) -> None:
        if self._process:
            self._process.resize(columns, rows)

    def wait(self) -> int:
        self._all_dead.wait()
        if self._process and (end := self._process.end) and end.gone:
            self._workload.await_news_of_loss()
        return self._status

    def write(self, data: bytes) -> None:
        if not self._process:
            raise BrokenPipeError
        self._process.write(data)

    def end_input(self) -> None:
        if self._process:
            self._process.end_input()

    def _output(self) -> Iterable[tuple[int, bytes]]:
        return self._process or ()

    def _close_streams(self) -> None:
        if self._process:
            self._process.close()

    def _await_end(self, process: PodProcess) -> None:
        """Apart from its output, which ends only when the processes that it left are dead."""
        workload = self._workload
        try:
            with suppress(EgressError):
                end = End.of(workload.link.ask("wait", seconds=None, pid=process.pid))
                self._status, workload.out_of_memory = end.status, end.out_of_memory
                self.has_status.set()
                self._await_others()
                workload.kill()
            workload.wait()
        finally:
            self._all_dead.set()
