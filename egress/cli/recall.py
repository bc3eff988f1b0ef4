import json
import sys
from pathlib import Path

import click
import msgspec

from egress.audit.collections import find_runs
from egress.audit.folder import all_runs
from egress.audit.keyring import trusted_keys
from egress.cli import flags
from egress.errors import EgressError
from egress.review.filters import LogFilter, parse_since
from egress.review.text import safe

AFFECTED = 1


@click.command()
@flags.runs
@click.option(
    "--advisories",
    "paths",
    multiple=True,
    required=True,
    type=click.Path(path_type=Path),
    help="OSV records: a folder, a zip or one file.",
)
@click.option("--severity", metavar="LEVEL", help="Only from low, medium, high or critical up.")
@flags.task
@flags.since
@flags.key
@click.option("--all", is_flag=True, hidden=True, expose_value=False)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    runs: tuple[str, ...],
    paths: tuple[Path, ...],
    severity: str | None,
    tasks: tuple[str, ...],
    since: str | None,
    keys: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Find the runs that installed a version now known to be bad.

    For each it says who ran it and when, and the credentials and hosts that it used afterwards. It
    also lists the runs about which it cannot know. RUN is a run or a folder of runs; the default
    is all of yours. Exits 1 if any run was affected.

    \b
    Examples:
      egress recall --advisories ./osv
      egress recall ./evidence --advisories all.zip --severity high --since 90d
    """
    from egress.advisories.index import read_source  # These would slow `egress --help` down.
    from egress.policyfile import values
    from egress.review.recall import Recaller
    from egress.review.recall_text import recall_lines

    try:
        least = values.severity(severity) if severity is not None else None
    except ValueError as error:
        raise EgressError(f"--severity: {error}") from None
    wanted, lost = LogFilter(tasks=tasks, since=parse_since(since)), list[Path]()
    folders = find_runs(runs, lost.append) if runs else all_runs()
    recaller = Recaller(list(map(read_source, paths)), least, trusted_keys(keys))
    found = recaller.recall(list(filter(wanted.may_match, folders)), lost)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(found)))
    else:
        click.echo("\n".join(map(safe, recall_lines(found))))
    sys.exit(AFFECTED if found.affected else 0)
