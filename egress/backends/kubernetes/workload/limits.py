"""The time limit and the disk limit of a workload in a pod. The kubelet holds the others."""

import threading
import time
from typing import NamedTuple

from egress.backends.kubernetes.workload.files import PodFiles
from egress.in_container.pod.layout import RUNTIME_IN_WORKLOAD
from egress.sandbox.commands import GRACE_SECONDS
from egress.sandbox.limit_watch import BaseLimitWatch
from egress.sandbox.mounts import WORKSPACE
from egress.sandbox.resources import Decide
from egress.sandbox.workload import Workload

MOST_PLACES = 10_000
_EVERYWHERE = ["/"]
_NOT_ON_DISK = ["/proc", "/sys", "/dev", RUNTIME_IN_WORKLOAD]


class DiskUse:
    """What has been written since it was made: to the container, and as the workspace's growth."""

    def __init__(self, files: PodFiles, since: int, *, has_workspace: bool) -> None:
        """`since` is by the pod's clock."""
        self._files, self._since, self._places = files, since, _EVERYWHERE
        self._workspace = [WORKSPACE] if has_workspace else []
        self._before = self._workspaces_size()

    def measure(self) -> int:
        left_out = _NOT_ON_DISK + self._workspace
        written, writable = self._files.measure(self._places, self._since, left_out)
        if self._places is _EVERYWHERE and len(writable) <= MOST_PLACES:
            self._places = writable
        return written + max(self._workspaces_size() - self._before, 0)

    def _workspaces_size(self) -> int:
        return self._files.measure(self._workspace, 0, [])[0] if self._workspace else 0


class _Bounds(NamedTuple):
    timeout: float
    deadline: float
    disk: int
    spare: int = 0


class PodLimitWatch(BaseLimitWatch):
    def __init__(
        self, workload: Workload, disk: DiskUse, over: threading.Event, decide: Decide
    ) -> None:
        limits = workload.plan.policy.sandbox.limits
        bounds = _Bounds(limits.timeout, time.monotonic() + limits.timeout, limits.disk)
        super().__init__(bounds, over, decide, workload.kill, workload.plan.notify)
        self._workload, self._disk = workload, disk

    def _is_running(self) -> bool:
        return not self._workload.was_killed

    def _terminate(self) -> None:
        self._workload.terminate(GRACE_SECONDS)

    def _disk_used(self) -> int:
        # After a kill nothing can be measured, and the run may wait long for its reader.
        return self._disk.measure() if self._is_running() else 0
