import json
from typing import Any

import click
import msgspec

from egress.cli import flags
from egress.cli.integrity import warn
from egress.review import runs
from egress.review.filters import LogFilter, choose_runs, parse_since


@click.command()
@click.option(
    "--host", "hosts", multiple=True, metavar="HOST", help="Runs that sent anything to this host."
)
@flags.packages
@click.option("--denied", is_flag=True, help="Runs in which something was refused.")
@click.option("--leaks", is_flag=True, help="Runs in which something tried to leak.")
@click.option("--since", metavar="WHEN", help="Runs since a time ago (7d) or a date (2026-03-01).")
@flags.task
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(since: str | None, as_json: bool, **filters: Any) -> None:
    """List your runs, the latest last.

    \b
    Examples:
      egress runs --leaks --since 7d
      egress runs --host api.example.com
      egress runs --package 'requests<2.32'
    """
    wanted = LogFilter(since=parse_since(since), **filters)
    folders, altered = runs.search(choose_runs((), every=True, wanted=wanted), wanted)
    rows = [runs.row(folder) for folder in folders]
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(rows)))
    elif rows:
        click.echo("\n".join(runs.table(rows)))
    else:
        click.echo("No runs yet." if wanted == LogFilter() else "No run matches.", err=True)
    for verdict in altered:
        warn(verdict, " It may match or not, whatever is listed.")
