import json
from pathlib import Path
from typing import Any

import click
import msgspec

from egress.audit.keyring import trusted_keys, usual_keys
from egress.cli import flags
from egress.cli.integrity import warn
from egress.review.filters import LogFilter, choose_runs, parse_since
from egress.review.runs import row, search, table


@click.command()
@flags.runs
@click.option(
    "--host", "hosts", multiple=True, metavar="HOST", help="Runs that sent anything to this host."
)
@flags.packages
@click.option("--denied", is_flag=True, help="Runs in which something was refused.")
@click.option("--leaks", is_flag=True, help="Runs in which something tried to leak.")
@click.option("--since", metavar="WHEN", help="Runs since a time ago (7d) or a date (2026-03-01).")
@flags.task
@flags.key
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(
    runs: tuple[str, ...], since: str | None, keys: tuple[Path, ...], as_json: bool, **filters: Any
) -> None:
    """List your runs, the latest last.

    With RUN, which is a run or a folder of runs, it lists those, and says who signed each.

    \b
    Examples:
      egress runs --leaks --since 7d
      egress runs ./evidence
      egress runs --host api.example.com
      egress runs --package 'requests<2.32'
    """
    wanted = LogFilter(since=parse_since(since), **filters)
    trusted = trusted_keys(keys) if runs or keys else usual_keys()
    chosen = choose_runs(runs, every=not runs, wanted=wanted)
    folders, verdicts = search(chosen, wanted, trusted, verifies=bool(runs or keys))
    rows = [row(folder, verdicts.get(folder)) for folder in folders]
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(rows)))
    elif rows:
        click.echo("\n".join(table(rows, with_person=bool(runs or keys))))
    else:
        click.echo("No runs yet." if wanted == LogFilter() else "No run matches.", err=True)
    for verdict in (each for each in verdicts.values() if each.status == "altered"):
        warn(verdict, " It may match or not, whatever is listed." * bool(wanted.tests()))
