"""A run's main command: the container's own process, or the first that is started in it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from egress.backends.docker import helper
from egress.backends.docker.engine import Streams
from egress.backends.docker.execs import ContainerEnded, Execs
from egress.backends.docker.read_ahead import read_ahead
from egress.backends.docker.start_failures import NOT_STARTED, cannot_run
from egress.backends.docker.workload import WorkloadContainer
from egress.errors import EgressError
from egress.sandbox.commands import KILLED, Command
from egress.sandbox.main_command import MainCommand

GVISOR_DIED = 128
"""The status of a command whose whole container was killed under it."""


class _OverStreams(MainCommand):
    _path: str
    """What the engine calls the process."""

    def __init__(self, workload: WorkloadContainer) -> None:
        super().__init__()
        self.workload = workload
        self.streams: Streams | None = None

    def write(self, data: bytes) -> None:
        assert self.streams
        self.streams.write(data)

    def end_input(self) -> None:
        assert self.streams
        self.streams.end_input()

    def _output(self) -> Iterable[tuple[int, bytes]]:
        return read_ahead(self.workload.engine, self.streams or (), self._path)

    def _close_streams(self) -> None:
        if self.streams:
            self.streams.close()


class ContainersProcess(_OverStreams):
    """Made before the container starts, so that nothing is missed."""

    def __init__(self, workload: WorkloadContainer) -> None:
        super().__init__(workload)
        self.streams = workload.engine.attach(workload.id, terminal=workload.plan.terminal)
        self._path = f"containers/{workload.id}"

    def start(self) -> None:
        pass

    def signal(self, number: int) -> None:
        self.workload.signal(number)

    def resize(self, columns: int, rows: int) -> None:
        with suppress(OSError):
            self.workload.engine.api.resize(self.workload.id, height=rows, width=columns)

    def wait(self) -> int:
        status = self.workload.wait()
        self.has_status.set()
        return status


class FirstCommand(_OverStreams):
    """In a container that only waits: the first of its commands, after the image's entry point."""

    def __init__(
        self, workload: WorkloadContainer, execs: Execs, await_others: Callable[[], None]
    ) -> None:
        """`await_others` is called between its end and the killing of the other commands."""
        super().__init__(workload)
        self._execs, self._await_others = execs, await_others
        self._whole_output: list[tuple[int, bytes]] | None = None

    def start(self) -> None:
        workload = self.workload
        words = (*workload.entry_point, *(workload.words or workload.images_command))
        command = Command(words=words, has_input=True, terminal=workload.plan.terminal)
        self._job, self.streams = self._execs.start(workload.id, command, workload.account.ids)
        self._path = f"exec/{self._job}"
        self._execs.hold(self.streams)
        if self._execs.did_not_start(self._job):
            self._whole_output = list(self.streams)
            output = b"".join(piece for _, piece in self._whole_output)
            if output.startswith(NOT_STARTED):
                said = output.decode(errors="replace")
                raise cannot_run(said) or EgressError(f"could not start the workload: {said}")

    def _output(self) -> Iterable[tuple[int, bytes]]:
        return super()._output() if self._whole_output is None else self._whole_output

    def signal(self, number: int) -> None:
        with suppress(EgressError):
            helper.stop(self.workload.engine, self.workload.reach, "--first", int(number))

    def resize(self, columns: int, rows: int) -> None:
        self._execs.resize(self._job, columns, rows)

    def wait(self) -> int:
        try:
            status = self._execs.await_status(self._job)
            self.has_status.set()
            self._await_others()
        except ContainerEnded:
            status = KILLED
        # The engine tells only of a container that has ended whether it ran out of memory.
        self.workload.kill()
        self.workload.wait()
        if status == GVISOR_DIED and self.workload.lifeline and self.workload.ran_out_of_memory():
            return KILLED
        return status
