from collections.abc import Sequence
from typing import Any

import click
from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.backends.docker.workspace_access import Home, apply_changes, current_changes
from egress.cli import flags, selecting
from egress.notices import say
from egress.review.text import plural, safe
from egress.sandbox.find_workspace import find_workspace
from egress.sandbox.named import NamedSandbox
from egress.terminal.diff import callouts, grouped, short_listing
from egress.workspace.apply import Plan, plan, undo_interrupted
from egress.workspace.changes import Change, Changes, Store, counts
from egress.workspace.look import not_as_shown, replacing_unmerged
from egress.workspace.selection import Selection
from egress.workspace.signed import NotAsSigned, check_signed


@click.command()
@flags.run
@selecting.options
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option(
    "--no-verify", is_flag=True, help="Also take changes that are not as they were signed."
)
def command(run: str | None, yes: bool, no_verify: bool, **selection: Any) -> None:
    """Take a run's or a named sandbox's changes into your folder.

    If one of the same files has changed here since, nothing is applied and the status is 1. It is
    also 1 if the changes are not those that were signed, or if an edit had to be left out. RUN is
    a sandbox's name, or a run's id, a prefix of it or its folder. The default is the latest run of
    the current folder. If it is still running, the files are taken as they were when the list was
    printed.

    \b
    Examples:
      egress diff && egress apply
      egress apply 3f9a --yes --exclude '*.lock'
    """
    folder = find_workspace(run)
    changes = current_changes(folder, Selection(**selection))
    if isinstance(folder, RunFolder) and not no_verify:
        _check_signed(folder)
    where = safe(changes.source)
    if undo_interrupted(changes):
        _print(f"An earlier apply to {where} stopped halfway, and has been undone.")
        changes = current_changes(folder, Selection(**selection))  # The folder has changed.
    steps = _without_conflicts(plan(changes), changes, folder)
    _print(*short_listing(steps), *callouts(folder, changes))
    _call_out(
        "These replace your own edits, which `sync` could not merge. Check that they have them:",
        replacing_unmerged(Store(folder), steps),
    )
    _call_out(
        "These changed after your last `egress diff`, or it did not show them:",
        not_as_shown(Store(folder), steps),
    )
    if not steps:
        apply_changes(folder, changes)  # It still notes what both sides now have.
        click.echo(f"Nothing to apply to {where}.")
    else:
        agreed = changes if yes else _agreed(changes, steps)
        done = _without_conflicts(apply_changes(folder, agreed), changes, folder)
        click.echo(f"Applied to {where}: {counts(done) or 'nothing'}.")
    if left := changes.work_not_applied():
        more = f" and {plural(len(left) - 1, 'other path')}" if left[1:] else ""
        _print(f"The run's work on {safe(left[0])}{more} was left out: see above.")
        raise SystemExit(1)


def _check_signed(folder: RunFolder) -> None:
    try:
        check_signed(folder, say)
    except NotAsSigned as error:
        say(safe(str(error)))
        raise SystemExit(1) from None


def _call_out(title: str, changes: Sequence[Change]) -> None:
    if changes:
        _print(click.style(title, fg="yellow", bold=True))
        _print(*(f"  {line}" for line in short_listing(changes, "")))


def _without_conflicts(found: Plan, changes: Changes, home: Home) -> Sequence[Change]:
    if not found.conflicts:
        return found.steps
    ignored = {change.path for change in changes.changes if change.ignored}
    flag = "--no-ignored" if all(path in ignored for path, _ in found.conflicts) else "--exclude"
    _print(f"Nothing was changed, because of conflicts in {safe(changes.source)}:")
    _print(*grouped(found.conflicts))
    if isinstance(home, NamedSandbox):
        _print(
            f"To keep both sides, run `egress sync {home.name} --merge` and apply again. "
            f"Or leave these paths out with {flag}."
        )
    else:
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
