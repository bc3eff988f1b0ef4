"""What `diff` and `apply` share: which run, and which of its changes."""

from collections.abc import Callable, Sequence

import click

from egress.audit.folder import RunFolder, find_own_run
from egress.workspace.changes import Changes, Store, read_changes
from egress.workspace.selection import select


def options[Command: Callable[..., object]](command: Command) -> Command:
    for option in (
        click.option("--no-ignored", is_flag=True, help="Leave out what git ignores."),
        click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out these paths."),
        click.option("--only", multiple=True, metavar="GLOB", help="Take only these paths."),
    ):
        command = option(command)
    return command


def read(
    run: str | None, only: Sequence[str], exclude: Sequence[str], no_ignored: bool
) -> tuple[RunFolder, Changes]:
    folder = find_own_run(run, with_workspace=True)
    if Store(folder).is_unfinished():
        from egress.backends.docker.cleanup import collect_if_dead  # It imports Docker's client.

        collect_if_dead(folder)
    return folder, select(read_changes(folder), only, exclude, ignored=not no_ignored)
