import json
from typing import Any

import click

from egress.backends.docker.workspace_access import current_changes, note_shown
from egress.cli import flags, selecting
from egress.cli.streams import while_read
from egress.sandbox.find_workspace import find_workspace
from egress.terminal.diff import as_json, callouts, listing, patch
from egress.workspace.changes import Change
from egress.workspace.selection import Selection


@click.command()
@flags.run
@selecting.options
@click.option("--stat", is_flag=True, help="List the changed paths, without their contents.")
@click.option("--json", "wants_json", is_flag=True, help="Print the changes as JSON.")
def command(run: str | None, stat: bool, wants_json: bool, **selection: Any) -> None:
    """Show what a run or a named sandbox changed in its workspace.

    RUN is a sandbox's name, or a run's id, a prefix of it or its folder. The default is the latest
    run of the current folder. It may still be running. A folder that git ignores is one line,
    unless --only names it.

    \b
    Examples:
      egress diff
      egress diff 3f9a --stat
      egress diff dev --only dist
    """

    def is_printed(change: Change) -> bool:
        return not stat and change.ignored in (None, change.path)

    folder = find_workspace(run)
    changes = current_changes(folder, Selection(**selection), keep=is_printed)
    note_shown(folder, changes)
    if wants_json:
        click.echo(json.dumps(as_json(folder, changes), indent=2))
        return
    for line in while_read(listing(changes.changes) if stat else patch(folder, changes)):
        click.echo(line)
    notes = list(callouts(folder, changes))
    if notes:
        click.echo("\n".join(["", *notes] if changes.changes else notes))
    elif not changes.changes:
        click.echo("No changes.", err=True)
