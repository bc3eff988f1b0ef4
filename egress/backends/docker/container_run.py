"""A live run on Docker."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from egress.backends.docker import cleanup
from egress.backends.docker.commands import DockerCommands
from egress.backends.docker.main_command import ContainersProcess, FirstCommand
from egress.backends.docker.single_container import SingleContainer
from egress.backends.docker.workload import WorkloadContainer
from egress.sandbox.live_run import LiveRun
from egress.sandbox.main_command import MainCommand
from egress.sandbox.resources import RunPlan

if TYPE_CHECKING:
    from egress.sandbox.named import NamedSandbox


class ContainerRun(LiveRun[WorkloadContainer]):
    commands: DockerCommands

    def _make_workload(self, plan: RunPlan) -> SingleContainer:
        return SingleContainer(plan)

    def _make_commands(self) -> DockerCommands:
        return DockerCommands(self.resources)

    def _make_main(self, await_others: Callable[[], None]) -> MainCommand:
        if self.resources.only_waits:
            return FirstCommand(self.resources, self.commands.execs, await_others)
        return ContainersProcess(self.resources)

    def _finish_dead_start(self, named: "NamedSandbox") -> None:
        cleanup.finish_dead_start(named)

    def _remove_files(self, named: "NamedSandbox") -> None:
        cleanup.remove_files(named)
