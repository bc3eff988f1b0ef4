"""Making the copy of the workspace for a run, or finding that of its named sandbox."""

import os
from pathlib import Path

from egress.sandbox.accounts import Account
from egress.sandbox.resources import Resources
from egress.sandbox.run_folders import copying_in
from egress.workspace.changes import Store


def copy_workspace(run: Resources, account: Account) -> Store:
    """The user is told what was left out."""
    prepared, named = run.prepared, run.plan.named
    policy, secrets, folder = prepared.policy, prepared.secrets, prepared.folder
    owner = (os.getuid(), os.getgid()) if os.getuid() else (account.uid, account.gid)
    if named:
        from egress.sandbox.named_copy import provide_copy

        notices = provide_copy(named, owner, policy, secrets)
    else:
        from egress.workspace.snapshot import snapshot

        source = Path(policy.sandbox.workspace or "")
        syncs = run.plan.command is None  # The Python API's.
        with copying_in(run.run_lock, folder):
            made = snapshot(
                source, folder, owner=owner, policy=policy, secrets=secrets, syncs=syncs
            )
        notices = made.left_out
    for notice in notices:
        run.plan.notify(notice)
    return Store(named or folder)
