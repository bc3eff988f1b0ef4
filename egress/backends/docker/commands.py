"""Running commands and moving files in a live sandbox, as its workload, and on the record."""

import errno
import hashlib
import os
import posixpath
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from egress.backends.docker import helper, ownership
from egress.backends.docker.account import choose_account
from egress.backends.docker.engine import Streams
from egress.backends.docker.execs import Execs, RunningCommand
from egress.backends.docker.files import ImageContent
from egress.backends.docker.root_container import as_root
from egress.backends.docker.workload import Workload
from egress.errors import EgressError
from egress.in_container.processes import MARKER
from egress.launch.ceilings import refuse_in_sandbox
from egress.policy.model import SandboxSettings
from egress.records import ExecRecord, ExitRecord, FileRecord
from egress.sandbox.accounts import Account
from egress.sandbox.commands import STDOUT, Command, Commands, FileError, Process, UnknownUser

LARGEST_ACCOUNTS = 2**24
WHY = {
    errno.ENOENT: "there is no file of that name",
    errno.ENOTDIR: "there is no file of that name, as a part of the path is not a folder",
    errno.EEXIST: "a part of the path is not a folder",
    errno.EISDIR: "it is a folder, and no file",
    errno.ENXIO: "it is a pipe, a socket or a device, and no file",
    errno.EACCES: "Permission denied to the workload's user",
}


class DockerCommands(Commands):
    """For the process that holds the sandbox."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._engine = workload, workload.engine
        self.execs = Execs(workload.engine)
        self.starting = threading.Lock()
        """Whoever pauses the container holds it, as the engine would refuse a command then."""

    def abandon(self) -> None:
        """The container has ended."""
        self.execs.abandon()

    @contextmanager
    def start(self, command: Command) -> Iterator[Process]:
        """It is in the log before it starts, and how it ended follows."""
        workload, account = self._workload, self._account(command.user)
        folder = posixpath.join(workload.working_folder, command.folder or "")
        folder = "/" + posixpath.normpath(folder).lstrip("/")
        words = tuple(map(workload.with_dummies, command.words))
        env = {name: workload.with_dummies(value, name) for name, value in command.env.items()}
        env = (account.env if command.user else {}) | env
        marker, beside = f"{MARKER}={os.urandom(8).hex()}", workload.helper
        number = workload.record(ExecRecord(command=words, user=account.name, path=folder))
        began = time.monotonic()

        def record_exit(status: int | None, error: str | None) -> None:
            ms = round((time.monotonic() - began) * 1000, 1)
            with suppress(EgressError):  # The log is being sealed, and the gateway writes it.
                workload.record(ExitRecord(id=number, status=status, ms=ms, error=error))

        beside.tell(f"begin {marker}")
        try:
            env[MARKER] = marker.partition("=")[2]
            asked = replace(command, words=words, env=env, folder=folder)
            with self.starting:
                container = workload.id
                if account.uid == 0 and workload.account.uid != 0:
                    container, asked = as_root(workload, asked, account)
                job, streams = self.execs.start(container, asked, account.ids)
            running = RunningCommand(self.execs, job, streams, beside.id, marker)
            with running.followed(command.timeout):
                yield running
                end = running.wait()
        except BaseException as error:
            ours = isinstance(error, EgressError)
            record_exit(None, str(error) if ours else f"killed after {type(error).__name__}")
            raise
        finally:
            beside.tell(f"end {marker}")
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
        modes = [] if mode is None else [mode]
        with (
            self._failure_recorded("write", path, account),
            self._transfer(account.ids, "write", path, *modes) as (streams, output),
        ):
            if next(output, None):
                self._record_file("write", path, account, content)
                with suppress(OSError):  # It has failed, and says why.
                    streams.write(b"\n")
                    streams.write(content)
                streams.end_input()

    def _account(self, user: str | None) -> Account:
        """As the sandbox has it now, since a command may have added it."""
        if not user or user == self._workload.account.name:
            return self._workload.account

        def read(path: str) -> bytes:
            with suppress(FileError):
                return self._read(path, LARGEST_ACCOUNTS, "0:0")
            return b""

        refuse_in_sandbox(self._workload.plan.policy, SandboxSettings(user=user))
        try:
            account = choose_account(SandboxSettings(user=user), _LiveAccounts(read))
        except EgressError as error:
            raise UnknownUser(str(error).replace("the image", "the sandbox")) from None
        run, mounts = self._workload, self._workload.plan.policy.sandbox.mounts
        ownership.expect_user(run.run_lock, account.uid, run.workspace, mounts)
        return account

    def _read(self, path: str, limit: int, ids: str) -> bytes:
        with self._transfer(ids, "read", path, limit) as (_, output):
            return b"".join(output)

    @contextmanager
    def _transfer(
        self, ids: str, direction: str, path: str, *more: int
    ) -> Iterator[tuple[Streams, Iterator[bytes]]]:
        """Gives the program's streams and its standard output. Raises if the program fails."""
        errors, program = bytearray(), ("transfer", ids, direction, path, *more)
        job, streams = helper.launch(self._engine, self._workload.helper.id, *program)

        def standard_output() -> Iterator[bytes]:
            for stream, piece in streams:
                if stream == STDOUT:
                    yield piece
                else:
                    errors.extend(piece)

        with closing(streams), self.execs.holding(streams):
            yield streams, (output := standard_output())
            for _ in output:
                pass
            status = self.execs.await_status(job)
        if status:
            said = errors.decode(errors="replace").strip()
            raise FileError(_why(said, status, *more), int(said) if said.isdigit() else None)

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


class _LiveAccounts(ImageContent):
    """A running container's account files, in the place of an image's."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read

    def read(self, path: str) -> dict[str, bytes]:
        return {path: self._read(path)}

    def has(self, path: str) -> bool:
        return True

    def remembered[T](self, kind: str, key: str, type: type[T], find: Callable[[], T]) -> T:
        return find()


def _why(said: str, status: int, limit: int = 0) -> str:
    if not said.isdigit():
        return said.rpartition("\n")[2] or f"the transfer ended with status {status}"
    if int(said) == errno.EFBIG and limit:
        return f"it is larger than {limit:,} bytes, the most that is read"
    return WHY.get(int(said)) or os.strerror(int(said))
