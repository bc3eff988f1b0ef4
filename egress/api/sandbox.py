"""A sandbox that a Python program holds."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Self, cast

from egress.audit import reader
from egress.audit.folder import RunFolder
from egress.backends.docker.container_run import ContainerRun
from egress.backends.docker.gateway_containers import KILLED
from egress.errors import EgressError
from egress.notices import say
from egress.records import AnyRecord, EndRecord
from egress.sandbox.commands import STDERR, STDOUT, Cancel, Command, Result, SandboxEnded
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Ending
from egress.sandbox.settings import PolicySource, StrPath, policy_for

BATCH = 200
"""How many records are read at a time: enough to be worth a thread, in the async form."""


class Sandbox:
    """A container whose only way out is its own gateway. Safe across threads.

        with egress.Sandbox("egress.yaml") as box:
            print(box.exec(["curl", "https://example.com"]).text)

    `policy` is a policy file, or a mapping of the same shape. With no rule the sandbox is offline.
    The other arguments are the flags of `egress run`. `notify` is given Egress's own notices.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        *,
        allow: Sequence[str] = (),
        credentials: Sequence[str] = (),
        image: str | None = None,
        user: str | None = None,
        workspace: StrPath | None = None,
        mounts: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        host_ports: Sequence[int] = (),
        limits: Mapping[str, str | float] | None = None,
        run_dir: StrPath | None = None,
        uplink: str | None = None,
        notify: Callable[[str], None] = say,
    ) -> None:
        self._plan = RunPlan(
            policy=policy_for(
                policy,
                allow=allow,
                credentials=credentials,
                image=image,
                user=user,
                workspace=workspace,
                mounts=mounts,
                env=env,
                host_ports=host_ports,
                limits=limits,
            ),
            run_dir=None if run_dir is None else Path(run_dir),
            uplink=uplink,
            notify=notify,
        )
        self._run: ContainerRun | None = None
        self._starting = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # By its type alone: an exception's text may quote anything of the host's.
        if self._run and _is_failure(error):
            why = f"the program that held the sandbox raised {type(error).__name__}"
            self._run.halt("failed", why)
        self.close()

    def start(self) -> Self:
        with self._starting:
            if self._run:
                raise EgressError("a Sandbox starts once. Make a new one.")
            run = ContainerRun(self._plan)
            with run.closed_on_error():
                run.start()
            self._commands = run.commands
            self._run = run
        return self

    def close(self) -> None:
        """Ends whatever still runs, seals the log, and keeps the workspace's changes for review."""
        with self._starting:
            if self._run:
                try:
                    self._run.close()
                finally:
                    self._closed.set()

    @property
    def run_id(self) -> str:
        return self._started.resources.prepared.run

    @property
    def run_dir(self) -> Path:
        return self._started.resources.prepared.folder.path

    @property
    def ending(self) -> Ending | None:
        """None while the sandbox lives."""
        return self._started.ending

    def exec(
        self,
        command: str | Sequence[str],
        *,
        input: bytes | str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> Result:
        """Runs a list of arguments, or a string through `sh -c`, and waits for it.

        The listeners get output as it comes. After `timeout` seconds the command and all that it
        started are killed, and the sandbox lives on.
        """
        return self._exec(command, input, env, cwd, user, timeout, on_stdout, on_stderr)

    def write_file(
        self, path: str, content: bytes | str, *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Writes as the workload would, through links, and makes any folders above the file.

        Without `mode`, a file that exists keeps its own and a new one has 0o644.
        """
        if mode is not None and mode not in range(0o10000):
            raise EgressError(f"mode is a number up to 0o7777, such as 0o755, not {mode!r}.")
        data = content.encode() if isinstance(content, str) else content
        self._while_alive(lambda: self._commands.write(path, data, mode, user=user))

    def read_file(self, path: str, *, limit: int = 256 * 2**20, user: str | None = None) -> bytes:
        """Reads what the workload may read."""
        return self._while_alive(lambda: self._commands.read(path, limit, user=user))

    def events(self, *, follow: bool = False) -> Iterator[AnyRecord]:
        """The audit log so far. With `follow`, also what comes, until the sandbox is closed."""
        return chain.from_iterable(self._event_batches(follow))

    def _exec(
        self,
        command: str | Sequence[str],
        input: bytes | str | None,
        env: Mapping[str, str] | None,
        cwd: str | None,
        user: str | None,
        timeout: float | None,
        on_stdout: Callable[[bytes], object] | None,
        on_stderr: Callable[[bytes], object] | None,
        cancel: Cancel | None = None,
    ) -> Result:
        words = ["sh", "-c", command] if isinstance(command, str) else [*map(os.fspath, command)]
        if not words:
            raise EgressError("exec needs a command.")
        data = input.encode() if isinstance(input, str) else input
        listeners = {STDOUT: on_stdout, STDERR: on_stderr}
        asked = Command(
            words=tuple(words),
            env={name: str(value) for name, value in (env or {}).items()},
            folder=cwd,
            user=user,
            timeout=timeout,
            has_input=data is not None,
        )
        result = self._while_alive(lambda: self._commands.run(asked, data, listeners, cancel))
        if result.status == KILLED:
            self._started.check_gateway_and_tripwire()
        if result.status == KILLED or self._started.ran_out_of_time():
            self._check_alive()
        return result

    def _event_batches(self, follow: bool) -> Generator[list[AnyRecord], None, None]:
        if not self.ending:
            self._started.resources.flush_tripwire()
        return _batches(RunFolder(self.run_dir).log, self._closed if follow else None)

    @property
    def _started(self) -> ContainerRun:
        if self._run is None:
            raise EgressError("the sandbox has not started. Use `with Sandbox(...) as box:`.")
        return self._run

    def _check_alive(self) -> None:
        if ending := self.ending:
            raise SandboxEnded(f"the sandbox has ended: {ending.message or 'it was closed'}")

    def _while_alive[T](self, action: Callable[[], T]) -> T:
        self._check_alive()
        try:
            return action()
        except EgressError:
            if not self.ending:
                self._started.check_gateway_and_tripwire()
            self._check_alive()
            raise


def _is_failure(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return bool(error.code)
    return error is not None and not isinstance(error, GeneratorExit)


def _batches(log: Path, until: threading.Event | None) -> Generator[list[AnyRecord], None, None]:
    """While it follows a quiet log, it gives empty ones, so that a reader can stop."""
    batch: list[AnyRecord] = []
    for line in reader.follow_lines(log, until) if until else reader.read_lines(log):
        if line is not None:
            batch.append(cast(AnyRecord, record := reader.parse(line)))
            if until and isinstance(record, EndRecord):
                break
        if line is None or len(batch) == BATCH:
            yield batch
            batch = []
    yield batch
