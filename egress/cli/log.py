import os
import sys
from itertools import batched, chain
from typing import Any

import click

from egress.cli import flags
from egress.cli.integrity import warn
from egress.cli.streams import while_read
from egress.notices import say
from egress.review.filters import LogFilter, choose_runs, parse_since
from egress.review.listing import LogLines
from egress.review.runs import is_cut_short
from egress.review.text import safe


@click.command()
@flags.runs
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the run ends.")
@click.option("--denied", is_flag=True, help="What was refused or cut off.")
@click.option("--leaks", is_flag=True, help="Attempts with a finding, whatever came of them.")
@click.option(
    "--host", "hosts", multiple=True, metavar="HOST", help="A name, an address, '*.name' or .name."
)
@flags.packages
@click.option("--since", metavar="WHEN", help="A time ago (2h), or a date or time in UTC.")
@flags.task
@flags.every
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def command(
    runs: tuple[str, ...],
    follow: bool,
    since: str | None,
    every: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Show what a run did, and what it tried.

    RUN is a run's id, a prefix of it, its folder or a folder of runs; the default is the latest.
    An altered log is shown as it is, with a warning; `egress verify` also checks who signed it.

    \b
    Examples:
      egress log --follow --denied
      egress log 3f9a --leaks
      egress log --all --host '*.example.com' --since 7d
    """
    if follow and every:
        raise click.UsageError("--follow takes one run, so it does not go with --all.")
    wanted = LogFilter(since=parse_since(since), **filters)
    folders = choose_runs(runs, every=every, wanted=wanted)
    if follow and runs and len(folders) > 1:
        raise click.UsageError("--follow takes one run. For several, use `egress export --follow`.")
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    listing = LogLines(wanted, json=as_json, with_run=every or len(folders) > 1, colour=colour)
    printed = False
    for lines in while_read(
        listing.following(folders[-1])
        if follow and folders
        else batched(chain.from_iterable(map(listing.of, folders)), 1000)
    ):
        if lines:
            click.echo("\n".join(lines), color=True)
            printed = True
    if not printed:
        click.echo("Nothing matches.", err=True)
    for verdict in listing.altered:
        warn(verdict, " Do not rely on what it shows.")
    for folder in filter(is_cut_short, folders):
        say(safe(f"{folder.log} was cut short, so it may not tell all."))
