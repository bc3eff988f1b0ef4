"""`diff`, `apply` and `sync`, as the commands do them, with values in place of printing."""

from collections.abc import Callable
from dataclasses import replace

import click

from egress.api.changes import Applied, Diff, Synced, conflict, public
from egress.audit.folder import RunFolder
from egress.backends.docker.workspace_access import (
    Home,
    apply_changes,
    current_changes,
    sync_workspace,
)
from egress.errors import EgressError
from egress.review.text import safe
from egress.sandbox.named import NamedSandbox
from egress.terminal.diff import callouts, fetch_command, patch
from egress.workspace.apply import undo_interrupted
from egress.workspace.selection import Selection
from egress.workspace.signed import check_signed


def diff(home: Home, chosen: Selection) -> Diff:
    found = current_changes(home, chosen)
    lines = (*patch(home, found), *callouts(home, found))
    return Diff(
        public(found.changes),
        click.unstyle("".join(f"{line}\n" for line in lines)),
        dict(found.skipped),
        tuple(fetch_command(home, found, bundle) for bundle in found.bundles),
        home.path,
        chosen.only,
        found,
    )


def apply(
    home: Home, reviewed: Diff | None, chosen: Selection, notify: Callable[[str], None]
) -> Applied:
    if reviewed and reviewed._home != home.path:
        raise EgressError("this Diff is another sandbox's. Give it to that one's `apply`.")
    if reviewed:
        # A virtual environment is taken only if `only` names it, and the diff's may have.
        found = replace(chosen, only=chosen.only or reviewed._only).of(reviewed._stored)
    else:
        found = current_changes(home, chosen)
    if isinstance(home, RunFolder):
        check_signed(home, notify)
    if undo_interrupted(found):
        notify(f"an earlier apply to {safe(found.source)} stopped halfway, and has been undone")
        found = found if reviewed else current_changes(home, chosen)
    done = apply_changes(home, found)
    if done.conflicts:
        fix = (
            "To keep both sides, call `sync(merge=True)` and apply again. Or `exclude` them."
            if isinstance(home, NamedSandbox)
            else "Move or undo your own changes to these paths, or `exclude` them."
        )
        outcome = f"nothing was applied, because of conflicts in {safe(found.source)}"
        raise conflict(done.conflicts, outcome, fix)
    return Applied(public(done.steps), tuple(found.work_not_applied()))


def sync(home: Home, chosen: Selection, merge: bool, notify: Callable[[str], None]) -> Synced:
    done = sync_workspace(home, chosen, merge=merge)
    for notice in done.notices:
        notify(safe(notice))
    if done.conflicts:
        outcome = "your edits were brought in, apart from some that are left as they are"
        fix = "Mend them in the sandbox." if merge else "`sync(merge=True)` keeps both sides."
        raise conflict(done.conflicts, outcome, fix)
    commits = sum(each.commits for each in done.branches)
    return Synced(
        public(done.changes), commits, tuple(done.merged), dict(done.beside), tuple(done.kept)
    )
