"""A live run on Kubernetes."""

from collections.abc import Callable

from egress.backends.kubernetes.workload.commands import PodCommands, PodMainCommand
from egress.backends.kubernetes.workload.pod import PodWorkload
from egress.sandbox.live_run import LiveRun
from egress.sandbox.resources import RunPlan


class PodRun(LiveRun[PodWorkload]):
    def _make_workload(self, plan: RunPlan) -> PodWorkload:
        return PodWorkload(plan)

    def _make_commands(self) -> PodCommands:
        return PodCommands(self.resources)

    def _make_main(self, await_others: Callable[[], None]) -> PodMainCommand:
        return PodMainCommand(self.resources, await_others)
