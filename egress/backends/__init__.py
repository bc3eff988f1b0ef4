"""Where a sandbox runs. Each back end is a folder, and is loaded only when it is chosen."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from egress.policy.model import Policy
    from egress.sandbox.checks import Check
    from egress.sandbox.live_run import LiveRun
    from egress.sandbox.resources import RunPlan

_RUNS = {
    "docker": ("docker.container_run", "ContainerRun"),
    "kubernetes": ("kubernetes.workload.pod_run", "PodRun"),
}
"""Each back end's subclass of `LiveRun`."""


def load(policy: "Policy") -> "type[LiveRun[Any]]":
    module, name = _RUNS[policy.sandbox.backend or "docker"]
    kind: type[LiveRun[Any]] = getattr(import_module(f"{__name__}.{module}"), name)
    return kind


def new_run(plan: "RunPlan") -> "LiveRun[Any]":
    """Built, and not yet started."""
    return load(plan.policy)(plan)


def examine(policy: "Policy") -> Iterator["Check"]:
    """The checks of `egress doctor`. The last is a trial run under the policy."""
    doctor = import_module(f"{__name__}.{policy.sandbox.backend or 'docker'}.doctor")
    yield from doctor.examine(policy)
