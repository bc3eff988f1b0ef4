"""Commands and files in a live container, through the engine and the helper."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from egress.backends.docker import helper, ownership
from egress.backends.docker.account import choose_account
from egress.backends.docker.engine import Streams
from egress.backends.docker.execs import Execs, RunningCommand
from egress.backends.docker.files import ImageContent
from egress.backends.docker.root_container import as_root
from egress.backends.docker.workload import WorkloadContainer
from egress.errors import EgressError
from egress.in_container.processes import MARKER
from egress.policy.model import SandboxSettings
from egress.sandbox.accounts import Account
from egress.sandbox.commands import STDOUT, Command, FileError, Process, UnknownUser
from egress.sandbox.recorded_commands import RecordedCommands, file_error

LARGEST_ACCOUNTS = 2**24


class DockerCommands(RecordedCommands[WorkloadContainer]):
    def __init__(self, workload: WorkloadContainer) -> None:
        super().__init__(workload)
        self._engine = workload.engine
        self.execs = Execs(workload.engine)

    def abandon(self) -> None:
        self.execs.abandon()

    @contextmanager
    def _launch(self, command: Command, account: Account) -> Iterator[Process]:
        workload = self._workload
        marker, reach = f"{MARKER}={command.env[MARKER]}", workload.reach
        with workload.draining(marker):
            with self.starting:
                container, asked = workload.id, command
                if account.uid == 0 and workload.account.uid != 0:
                    container, asked = as_root(workload, command, account)
                job, streams = self.execs.start(container, asked, account.ids)
            running = RunningCommand(self.execs, job, streams, reach, marker)
            with running.followed(command.timeout):
                yield running

    def _write(
        self, path: str, content: bytes, mode: int | None, ids: str, opened: Callable[[], None]
    ) -> None:
        modes = [] if mode is None else [mode]
        with self._transfer(ids, "write", path, *modes) as (streams, output):
            if next(output, None):
                opened()
                with suppress(OSError):  # It has failed, and says why.
                    streams.write(b"\n")
                    streams.write(content)
                streams.end_input()

    def _other_account(self, user: str) -> Account:
        def read(path: str) -> bytes:
            with suppress(FileError):
                return self._read(path, LARGEST_ACCOUNTS, "0:0")
            return b""

        try:
            account = choose_account(SandboxSettings(user=user), _LiveAccounts(read))
        except EgressError as error:
            raise UnknownUser(str(error).replace("the image", "the sandbox")) from None
        run, mounts = self._workload, self._workload.plan.policy.sandbox.mounts
        if run.lifeline and account.ids != run.account.ids:
            raise UnknownUser(
                f"under the runtime {run.runtime} a sandbox has one user, {run.account.name}, and "
                f"nothing can run as {user!r}. Start it with that user, or use `sandbox.setup`."
            )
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
        job, streams = helper.launch(self._engine, self._workload.reach, *program)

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
            if said.isdigit():
                raise file_error(int(said), *more)
            raise FileError(said.rpartition("\n")[2] or f"the transfer ended with status {status}")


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
