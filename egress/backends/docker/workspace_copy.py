"""The copy of the workspace that a workload is given, and who owns it meanwhile."""

import os
from pathlib import Path

from egress.backends.docker import ownership
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.shared_folders import is_shared
from egress.sandbox.accounts import Account
from egress.sandbox.resources import Resources, RunPlan
from egress.sandbox.run_copy import copy_workspace
from egress.workspace.changes import Home, Store


def has_copy(plan: RunPlan) -> bool:
    return bool(plan.named and Store(plan.named).path.exists())


def needs_volume(own: OwnContainers, home: Home) -> bool:
    """If not, the workload is given the copy itself. A sandbox that has had a volume keeps one."""
    if os.environ.get("EGRESS_WORKSPACE_VOLUME") or Store(home).mirror.exists():
        return True
    return not is_shared(own, home.path)


def make_copy(run: Resources, account: Account) -> tuple[Path, list[ownership.Handover]]:
    """Gives the copy, and what must change hands if the workload is given the copy itself."""
    path, named = copy_workspace(run, account).copy.resolve(), run.plan.named
    # Root reads a named sandbox's files whoever owns them, so they stay the workload's.
    if account.uid == os.getuid() or (named and os.getuid() == 0):
        return path, []
    return path, [ownership.Handover(str(path), account.uid, os.getuid() != 0, whole=True)]
