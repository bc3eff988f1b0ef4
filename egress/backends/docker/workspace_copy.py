"""The copy of the workspace that a workload is given, and who owns it meanwhile."""

import os
from pathlib import Path

from egress.backends.docker import ownership
from egress.backends.docker.account import Account
from egress.sandbox.resources import Resources
from egress.sandbox.run_folders import copying_in


def make_copy(run: Resources, account: Account) -> tuple[Path, list[ownership.Handover]]:
    """Gives the copy, and what must change hands before the workload starts."""
    from egress.workspace.snapshot import snapshot

    prepared = run.prepared
    with copying_in(run.run_lock, prepared.folder):
        copy = snapshot(
            Path(prepared.policy.sandbox.workspace or ""),
            prepared.folder,
            owner=(os.getuid(), os.getgid()) if os.getuid() else (account.uid, account.gid),
            policy=prepared.policy,
            secrets=prepared.secrets,
        )
    for notice in copy.left_out:
        run.plan.notify(notice)
    path = copy.path.resolve()
    if account.uid == os.getuid():
        return path, []
    return path, [ownership.Handover(str(path), account.uid, os.getuid() != 0, whole=True)]
