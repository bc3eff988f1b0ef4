"""The holder's end of a run's socket, which serves `exec`, `attach`, `stop` and the rest."""

import socket
import threading
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Protocol

from egress.errors import EgressError
from egress.policy.model import PublishedPort
from egress.records import FileRecord
from egress.sandbox import run_socket as says
from egress.sandbox.commands import (
    STDOUT,
    Command,
    Commands,
    FileError,
    Process,
    SandboxEnded,
    UnknownUser,
)
from egress.threads import in_background
from egress.unix_sockets import socket_address

FAREWELL_SECONDS = 2
"""How long a run that has ended waits for its clients to take their last answers."""


class Held(Protocol):
    """A run, as the process that holds it has it."""

    @property
    def commands(self) -> Commands: ...

    def about(self) -> says.About: ...

    def attach(self) -> AbstractContextManager[Process]: ...

    def interrupt(self) -> None: ...

    def paused(self) -> AbstractContextManager[None]: ...

    def record_files(self, records: Iterable[FileRecord]) -> None: ...

    def publish(self, port: PublishedPort, user: str) -> None: ...

    def stop(self, user: str, seconds: float) -> None: ...

    def check_alive(self) -> None:
        """Raises SandboxEnded."""


class RunServer:
    def __init__(self, run: Held, run_lock: Path) -> None:
        self._run = run
        self._serving: set[threading.Thread] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_address(run_lock / says.SOCKET) as address:
            self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)
        (run_lock / says.RUN_ID).symlink_to(run.about().run)
        in_background(self._accept)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        deadline = time.monotonic() + FAREWELL_SECONDS
        for thread in self._serving - {threading.current_thread()}:
            thread.join(max(deadline - time.monotonic(), 0))

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                in_background(self._serve, says.Channel(self._listener.accept()[0]))
            except (OSError, RuntimeError):
                time.sleep(0.1)  # Closed, or out of descriptors or threads for now.

    def _serve(self, channel: says.Channel) -> None:
        self._serving.add(threading.current_thread())
        try:
            with closing(channel), suppress(OSError):
                channel.send(self._run.about())
                try:
                    channel.send(self._answer(channel.receive(), channel))
                except EgressError as error:
                    channel.send(self._failure(error))
                except ValueError:
                    channel.send(says.Failed("another version of Egress holds this sandbox."))
        finally:
            self._serving.discard(threading.current_thread())

    def _answer(self, request: object, channel: says.Channel) -> says.Message:
        run = self._run
        if isinstance(request, says.Stop):
            run.stop(request.user, request.seconds)
            return says.Done()
        run.check_alive()
        match request:
            case Command():
                with run.commands.start(request) as process:
                    self._relay(process, channel)
                return process.wait()
            case says.Attach():
                with run.attach() as process:
                    self._relay(process, channel)
                return process.wait()
            case says.Background(command):
                with run.commands.start(command) as process:
                    with suppress(OSError):
                        channel.send(says.Done())
                    for _ in process:
                        pass
            case says.Read(path, limit, user):
                channel.send_data(STDOUT, run.commands.read(path, limit, user))
            case says.Write(path, mode, user):
                run.commands.write(path, _whole_input(channel), mode, user)
            case says.Pause():
                with run.paused():
                    channel.send(says.Done())
                    _whole_input(channel)
            case says.RecordFiles(records):
                run.record_files(records)
            case says.Publish(host_port, port, user):
                run.publish(PublishedPort(host_port, port), user)
        return says.Done()

    def _relay(self, process: Process, channel: says.Channel) -> None:
        """Until its output ends. It is cancelled if the client goes."""

        def pass_input() -> None:
            with suppress(OSError, ValueError):
                while True:
                    self._obey(channel.receive(), process)

        def await_hangup() -> None:
            channel.await_hangup()
            process.cancel()

        channel.send(says.Done())
        in_background(pass_input)
        in_background(await_hangup)
        for stream, piece in process:
            with suppress(OSError):
                channel.send_data(stream, piece)
        process.wait()

    def _obey(self, got: object, process: Process) -> None:
        match got:
            case (says.STDIN, b""):
                process.end_input()
            case (says.STDIN, bytes(data)):
                with suppress(OSError):  # It need not read all of it.
                    process.write(data)
            case says.Resize(columns, rows):
                process.resize(columns, rows)
            case says.Interrupt():
                self._run.interrupt()

    def _failure(self, error: EgressError) -> says.Failed:
        if isinstance(error, FileError) and error.errno:
            return says.Failed(str(error), "file", error.errno)
        try:
            self._run.check_alive()
        except SandboxEnded as ended:
            return says.Failed(str(ended), "ended")
        return says.Failed(str(error), "user" if isinstance(error, UnknownUser) else "other")


def _whole_input(channel: says.Channel) -> bytes:
    pieces = []
    while isinstance(got := channel.receive(), tuple) and got[1]:
        pieces.append(got[1])
    return b"".join(pieces)
