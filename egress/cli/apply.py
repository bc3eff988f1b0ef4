from collections.abc import Sequence
from typing import Any

import click
from msgspec.structs import replace

from egress.cli import flags, selecting
from egress.review.text import plural, safe
from egress.terminal.diff import callouts, grouped, listing
from egress.workspace.apply import Plan, apply, plan, undo_interrupted
from egress.workspace.changes import Change, Changes, counts

MAX_LISTED = 40


@click.command()
@flags.run
@selecting.options
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def command(run: str | None, yes: bool, **selection: Any) -> None:
    """Take a run's changes into the folder that was its workspace.

    If one of the same files has changed here since, nothing is applied and the status is 1. It is
    also 1 if an edit had to be left out. RUN is a run's id, a prefix of it or its folder. The
    default is the latest run of the current folder.

    \b
    Examples:
      egress diff && egress apply
      egress apply 3f9a --yes --exclude '*.lock'
    """
    folder, changes = selecting.read(run, **selection)
    where = safe(changes.source)
    if undo_interrupted(changes):
        _print(f"An earlier apply to {where} stopped halfway, and has been undone.")
    steps = _without_conflicts(plan(changes), changes)
    lines = list(listing(steps))
    _print(*lines[:MAX_LISTED])
    if len(lines) > MAX_LISTED:
        _print(f"and {len(lines) - MAX_LISTED:,} more, which `egress diff --stat` lists")
    _print(*callouts(folder, changes))
    if not steps:
        click.echo(f"Nothing to apply to {where}.")
    else:
        agreed = changes if yes else _agreed(changes, steps)
        done = _without_conflicts(apply(folder, agreed), changes)
        click.echo(f"Applied to {where}: {counts(done) or 'nothing'}.")
    if left := changes.work_not_applied():
        more = f" and {plural(len(left) - 1, 'other path')}" if left[1:] else ""
        _print(f"The run's work on {safe(left[0])}{more} was left out: see above.")
        raise SystemExit(1)


def _without_conflicts(found: Plan, changes: Changes) -> Sequence[Change]:
    if not found.conflicts:
        return found.steps
    ignored = {change.path for change in changes.changes if change.ignored}
    flag = "--no-ignored" if all(path in ignored for path, _ in found.conflicts) else "--exclude"
    _print(f"Nothing was changed, because of conflicts in {safe(changes.source)}:")
    _print(*grouped(found.conflicts))
    _print(f"Move or undo your own changes to these paths, or leave them out with {flag}.")
    raise SystemExit(1)


def _agreed(changes: Changes, steps: Sequence[Change]) -> Changes:
    """Ignored files get a question of their own, since the diff did not show them all."""
    where, ignored = safe(changes.source), [step for step in steps if step.ignored]
    if len(ignored) == len(steps):
        if _agrees(f"Apply these git-ignored files ({counts(ignored)}) to {where}?"):
            return changes
    elif _agrees(f"Apply these changes{', without the ignored ones,' * bool(ignored)} to {where}?"):
        if not ignored or _agrees(f"Also apply the git-ignored files ({counts(ignored)})?"):
            return changes
        return replace(changes, changes=tuple(c for c in changes.changes if not c.ignored))
    _print("Nothing was changed. To apply without being asked, use --yes.")
    raise SystemExit(1)


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        _print("")
        return False


def _print(*lines: str) -> None:
    for line in lines:
        click.echo(line, err=True)
