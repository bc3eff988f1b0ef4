"""Running commands and moving files in a live sandbox, on the record. A back end does the work."""

import errno
import hashlib
import os
import posixpath
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from msgspec.structs import replace

from egress.errors import EgressError
from egress.in_container.processes import MARKER
from egress.launch.ceilings import refuse_in_sandbox
from egress.policy.model import SandboxSettings
from egress.records import ExecRecord, ExitRecord, FileRecord
from egress.sandbox.accounts import Account
from egress.sandbox.commands import Command, Commands, FileError, Process
from egress.sandbox.linux_numbers import own_errno
from egress.sandbox.workload import Workload

WHY = {
    errno.ENOENT: "there is no file of that name",
    errno.ENOTDIR: "there is no file of that name, as a part of the path is not a folder",
    errno.EEXIST: "a part of the path is not a folder",
    errno.EISDIR: "it is a folder, and no file",
    errno.ENXIO: "it is a pipe, a socket or a device, and no file",
    errno.EACCES: "Permission denied to the workload's user",
}


class RecordedCommands[Kind: Workload](Commands):
    """For the process that holds the sandbox."""

    def __init__(self, workload: Kind) -> None:
        self._workload = workload
        self.starting = threading.Lock()
        """Whoever pauses the workload holds it, as no command can start then."""

    @abstractmethod
    def abandon(self) -> None:
        """The container has ended, so whoever waits for a command or a file is woken."""

    @abstractmethod
    def _launch(self, command: Command, account: Account) -> AbstractContextManager[Process]:
        """Starts it under `starting`. It is killed at its time-out, or if the block raises.

        Its variable MARKER has a value of its own, by which its children are known.
        """

    @abstractmethod
    def _read(self, path: str, limit: int, ids: str) -> bytes:
        """Raises FileError, with `file_error`."""

    @abstractmethod
    def _write(
        self, path: str, content: bytes, mode: int | None, ids: str, opened: Callable[[], None]
    ) -> None:
        """Calls `opened` once the file is open, and before it is changed."""

    @abstractmethod
    def _other_account(self, user: str) -> Account:
        """As the sandbox has it now, since a command may have added it. Raises UnknownUser."""

    @contextmanager
    def start(self, command: Command) -> Iterator[Process]:
        """It is in the log before it starts, and how it ended follows."""
        workload, account = self._workload, self._account(command.user)
        folder = posixpath.join(workload.working_folder, command.folder or "")
        folder = "/" + posixpath.normpath(folder).lstrip("/")
        words = tuple(map(workload.with_dummies, command.words))
        env = {name: workload.with_dummies(value, name) for name, value in command.env.items()}
        env = (account.env if command.user else {}) | env
        env[MARKER] = os.urandom(8).hex()
        number = workload.record(ExecRecord(command=words, user=account.name, path=folder))
        began = time.monotonic()

        def record_exit(status: int | None, error: str | None) -> None:
            ms = round((time.monotonic() - began) * 1000, 1)
            with suppress(EgressError):  # The log is being sealed, and the gateway writes it.
                workload.record(ExitRecord(id=number, status=status, ms=ms, error=error))

        try:
            asked = replace(command, words=words, env=env, folder=folder)
            with self._launch(asked, account) as running:
                yield running
                end = running.wait()
        except BaseException as error:
            ours = isinstance(error, EgressError)
            record_exit(None, str(error) if ours else f"killed after {type(error).__name__}")
            raise
        late = f"it ran past its time-out of {command.timeout:g}s" if end.timed_out else None
        record_exit(end.status, late)

    def read(self, path: str, limit: int, user: str | None = None) -> bytes:
        path, account = self._absolute(path), self._account(user)
        with self._failure_recorded("read", path, account):
            content = self._read(path, limit, account.ids)
        self._record_file("read", path, account, content)
        return content

    def write(self, path: str, content: bytes, mode: int | None, user: str | None = None) -> None:
        path, account = self._absolute(path), self._account(user)

        def record() -> None:
            self._record_file("write", path, account, content)

        with self._failure_recorded("write", path, account):
            self._write(path, content, mode, account.ids, record)

    def _account(self, user: str | None) -> Account:
        if not user or user == self._workload.account.name:
            return self._workload.account
        refuse_in_sandbox(self._workload.plan.policy, SandboxSettings(user=user))
        return self._other_account(user)

    @contextmanager
    def _failure_recorded(self, direction: str, path: str, account: Account) -> Iterator[None]:
        try:
            yield
        except FileError as why:
            self._record_file(direction, path, account, None, str(why))
            message = f"cannot {direction} {path} in the sandbox: {why}."
            raise FileError(message, why.errno) from None

    def _record_file(
        self,
        direction: str,
        path: str,
        account: Account,
        content: bytes | None,
        error: str | None = None,
    ) -> None:
        record = FileRecord(
            path=path,
            direction=direction,
            sha256=None if content is None else hashlib.sha256(content).hexdigest(),
            size=None if content is None else len(content),
            user=account.name,
            error=error,
        )
        self._workload.record(record)

    def _absolute(self, path: str) -> str:
        """`..` is left for the kernel, as a link may come before it."""
        if "\0" in (path := os.fspath(path)):
            raise EgressError(f"{path!r} is no path: it has a NUL character.")
        return posixpath.join(self._workload.working_folder, path)


def file_error(number: int, limit: int = 0) -> FileError:
    """From the sandbox's error number. `limit` is that of a read."""
    number = own_errno(number)
    if number == errno.EFBIG and limit:
        return FileError(f"it is larger than {limit:,} bytes, the most that is read", number)
    return FileError(WHY.get(number) or os.strerror(number), number)
