"""A live run that another process holds, reached through its socket."""

import os
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.records import FileRecord
from egress.sandbox import run_socket as says
from egress.sandbox.commands import (
    Command,
    Commands,
    Exit,
    FileError,
    SandboxEnded,
    UnknownUser,
)
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_lock import run_locks_directory
from egress.unix_sockets import socket_address

GREETING_SECONDS = 10
STARTING_SECONDS = 120
STOP_SECONDS = 10


class NotRunning(EgressError):
    """There is no live sandbox of that name or id."""


class Suspended(EgressError):
    """The process that holds the run does not answer."""


class RunClient(Commands):
    def __init__(self, run_lock: Path, patience: float = GREETING_SECONDS) -> None:
        """Raises SandboxEnded if nothing listens there."""
        self._path, self._patience = run_lock / says.SOCKET, patience
        channel, self.about = self._connect()
        channel.close()
        self.folder = RunFolder(Path(self.about.folder))

    @classmethod
    def find(cls, ref: str) -> "RunClient":
        """By a sandbox's name, or a run's id or its start. It waits for a start or an end."""
        if named := NamedSandbox.find(ref):
            return cls._of(named)
        found = [path for run, path in live_runs().items() if ref and run.startswith(ref)]
        if len(found) > 1:
            raise EgressError(f"{len(found)} live runs start with {ref!a}. Give more of the id.")
        with suppress(SandboxEnded, IndexError):
            return cls(found[0])
        raise NotRunning(
            f"no sandbox has the name {ref[:80]!a}, and no live `egress run` has that id. "
            "`egress ps --all` lists them."
        )

    @classmethod
    def _of(cls, named: NamedSandbox) -> "RunClient":
        deadline = time.monotonic() + STARTING_SECONDS
        while True:
            with suppress(SandboxEnded):
                if path := named.run_lock:
                    return cls(path)
            if not named.is_running():
                raise NotRunning(
                    f"the sandbox {named.name} is not running. "
                    f"Start it with `egress run --name {named.name} --detach`."
                )
            if time.monotonic() > deadline:
                raise EgressError(f"the sandbox {named.name} is starting or ending. Try again.")
            time.sleep(0.05)

    @contextmanager
    def start(self, command: Command) -> Iterator["RemoteProcess"]:
        with self._asking(command) as channel:
            _expect_done(channel)
            yield RemoteProcess(channel)

    @contextmanager
    def attach(self) -> Iterator["RemoteProcess"]:
        """To the main command, which goes on when the block is left."""
        with self._asking(says.Attach()) as channel:
            _expect_done(channel)
            yield RemoteProcess(channel)

    def start_in_background(self, command: Command) -> None:
        self._call(says.Background(command))

    def read(self, path: str, limit: int, user: str | None = None) -> bytes:
        with self._asking(says.Read(os.fspath(path), limit, user)) as channel:
            pieces = []
            while isinstance(got := _receive(channel), tuple):
                pieces.append(got[1])
            return b"".join(pieces)

    def write(self, path: str, content: bytes, mode: int | None, user: str | None = None) -> None:
        with self._asking(says.Write(os.fspath(path), mode, user)) as channel:
            with suppress(OSError):  # The answer says why.
                channel.send_data(says.STDIN, content)
            channel.end_input()
            _expect_done(channel)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No process of the workload runs in the block. If we die, they go on by themselves."""
        with self._asking(says.Pause()) as channel:
            _expect_done(channel)
            try:
                yield
            finally:
                channel.end_input()
                with suppress(SandboxEnded):
                    _expect_done(channel)

    def record_files(self, records: Iterable[FileRecord]) -> None:
        self._call(says.RecordFiles(tuple(records)))

    def check_alive(self) -> None:
        """Raises SandboxEnded, also while it is being stopped."""
        channel, about = self._connect()
        channel.close()
        if about.ending:
            raise SandboxEnded(f"the sandbox has ended: {about.ending}")

    def publish(self, host_port: int, port: int, user: str) -> None:
        self._call(says.Publish(host_port, port, user))

    def stop(self, user: str, seconds: float = STOP_SECONDS) -> None:
        """Returns once the log is sealed and the name is free."""
        with suppress(SandboxEnded):
            self._call(says.Stop(user, seconds))

    def _call(self, request: says.Request) -> None:
        with self._asking(request) as channel:
            _expect_done(channel)

    @contextmanager
    def _asking(self, request: says.Request) -> Iterator[says.Channel]:
        with closing(self._connect()[0]) as channel:
            with suppress(OSError):  # Waiting for the answer says so.
                channel.send(request)
            yield channel

    def _connect(self) -> tuple[says.Channel, says.About]:
        channel = says.Channel(socket.socket(socket.AF_UNIX))
        try:
            channel.connection.settimeout(self._patience)
            with socket_address(self._path) as address:
                channel.connection.connect(address)
            about = channel.receive()
            channel.connection.settimeout(None)
        except (TimeoutError, BlockingIOError):
            channel.close()
            raise Suspended(
                "the process that holds the sandbox does not answer. "
                "If Ctrl-Z suspended it, resume it with `fg`."
            ) from None
        except OSError:
            channel.close()
            raise SandboxEnded("the sandbox has ended.") from None
        assert isinstance(about, says.About)
        return channel, about


class RemoteProcess:
    """A `Process` whose streams the holder passes on."""

    def __init__(self, channel: says.Channel) -> None:
        self._channel, self._cancelled = channel, False
        self._end: Exit | EgressError | None = None
        self.end_input = channel.end_input

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        while self._end is None:
            try:
                got = _receive(self._channel)
            except EgressError as error:
                self._end = EgressError("the command was cancelled.") if self._cancelled else error
                return
            if isinstance(got, Exit):
                self._end = got
            elif isinstance(got, tuple):
                yield got

    def write(self, data: bytes) -> None:
        self._channel.send_data(says.STDIN, data)

    def resize(self, columns: int, rows: int) -> None:
        with suppress(OSError):
            self._channel.send(says.Resize(columns, rows))

    def interrupt(self) -> None:
        with suppress(OSError):
            self._channel.send(says.Interrupt())

    def cancel(self) -> None:
        self._cancelled = True
        self._channel.hang_up()

    def wait(self) -> Exit:
        for _ in self:
            pass
        if isinstance(self._end, EgressError):
            raise self._end
        assert self._end
        return self._end


def live_runs() -> dict[str, Path]:
    """For each run that listens or did so until it was killed, its run lock's folder."""
    found = {}
    for link in run_locks_directory().glob(f"[!.]*/{says.RUN_ID}"):
        with suppress(OSError):
            found[str(link.readlink())] = link.parent
    return found


def _expect_done(channel: says.Channel) -> None:
    got = _receive(channel)
    assert isinstance(got, says.Done)


def _receive(channel: says.Channel) -> says.Message | tuple[int, bytes]:
    try:
        got = channel.receive()
    except OSError:
        raise SandboxEnded("the sandbox has ended: the process that held it is gone.") from None
    if not isinstance(got, says.Failed):
        return got
    if got.kind == "file":
        raise FileError(got.message, got.errno)
    raise {"ended": SandboxEnded, "user": UnknownUser, "other": EgressError}[got.kind](got.message)
