from collections.abc import Iterator

import click

from egress.backends.docker.workspace_access import sync_workspace
from egress.cli import flags, selecting
from egress.errors import EgressError
from egress.review.text import plural, safe
from egress.sandbox.find_workspace import find_workspace
from egress.sandbox.named import NamedSandbox
from egress.terminal.diff import MAX_NAMED, grouped, short_listing
from egress.workspace.changes import counts
from egress.workspace.selection import Selection
from egress.workspace.sync import Synced


@click.command()
@click.argument("name", required=False, shell_complete=flags.complete_sandbox)
@selecting.paths
@click.option(
    "--merge",
    is_flag=True,
    help="Merge a file that both sides changed. If that fails, put yours beside it as FILE.host.",
)
def command(name: str | None, only: tuple[str, ...], exclude: tuple[str, ...], merge: bool) -> None:
    """Bring your later edits and commits into a named sandbox.

    Secrets are left out, as they were from the first copy. Your branches arrive as host/BRANCH. A
    path that both sides changed is left as it is, and the status is 1. NAME is by default the
    sandbox of the current folder's latest run. Your own files never change.

    \b
    Examples:
      egress sync
      egress sync dev --only src
      egress sync dev --merge
    """
    named = find_workspace(name)
    if not isinstance(named, NamedSandbox):
        raise EgressError(
            f"The run in {named.path} is not a named sandbox's. Name one that "
            "`egress ps --all` lists, or start one with `egress run --name`."
        )
    done = sync_workspace(named, Selection(only, exclude), merge=merge)
    for line in _report(done, named.name):
        click.echo(line, err=True)
    click.echo(_summary(done, named.name))
    if done.conflicts:
        raise SystemExit(1)


def _report(done: Synced, name: str) -> Iterator[str]:
    yield from short_listing(done.changes, "")
    yield from (f"{'merged':<9}{safe(path)}" for path in done.merged)
    yield from map(safe, done.notices)
    for each in done.branches:
        where = f" in {safe(each.repository)}" * (each.repository != ".git")
        names = ", ".join(map(safe, each.branches[:MAX_NAMED]))
        if each.commits:
            yield f"{plural(each.commits, 'new commit')}{where}, on {names}."
        else:
            yield f"Updated {names}{where}."
    if done.kept:
        yield _title("Deleted on one side and changed on the other:")
        yield from grouped((path, "the sandbox has the changed one") for path in done.kept)
    if done.beside:
        yield _title("Not merged. The sandbox now has both versions:")
        yield from (f"  {safe(path)}: yours is {safe(at)}" for path, at in done.beside)
        yield "Join them there. `egress apply` takes the sandbox's files in place of yours."
    if done.conflicts:
        yield _title("Conflicts, left as they are on both sides:")
        yield from grouped(done.conflicts, "")
        yield (
            f"`egress sync {name} --merge` merges them in the sandbox, "
            "or puts your version beside the workload's."
        )


def _summary(done: Synced, name: str) -> str:
    settled = {"merged": len(done.merged), "put beside": len(done.beside), "kept": len(done.kept)}
    parts = [counts(done.changes), *(f"{n:,} {how}" for how, n in settled.items() if n)]
    commits = sum(each.commits for each in done.branches)
    brought = ", ".join(filter(None, [*parts, plural(commits, "commit") * bool(commits)]))
    if brought:
        return f"Brought into {name}: {brought}."
    return f"No files were brought into {name}."


def _title(text: str) -> str:
    return click.style(text, fg="yellow", bold=True)
