import json
from pathlib import Path

import click
import msgspec

from egress.audit.keyring import trusted_keys
from egress.cli import flags
from egress.cli.integrity import warn
from egress.review.answers import answers
from egress.review.digest import Digest
from egress.review.filters import runs_to_cover
from egress.review.output import output


@click.command()
@flags.runs
@flags.output("The file to write; - is standard output. Default: egress-report.html.")
@flags.every
@flags.task
@flags.since
@flags.key
@click.option("--json", "as_json", is_flag=True, help="Print the first screen's answers as JSON.")
def command(
    runs: tuple[str, ...],
    path: Path | None,
    every: bool,
    tasks: tuple[str, ...],
    since: str | None,
    keys: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Write a self-contained HTML report on one run or many.

    RUN is a run's id, a prefix of it, its folder or a folder of runs; the default is the latest.
    The page says whether each log verifies, and is written either way.

    \b
    Examples:
      egress report -o report.html
      egress report --task nightly --since 30d -o month.html
      egress report ./evidence/run --key alice.pub -o report.html
    """
    from egress.review.report.page import write_report  # Jinja would slow `egress --help` down.

    folders = runs_to_cover(runs, every=every, tasks=tasks, since=since)
    digest = Digest(folders, trusted_keys(keys))
    if path or not as_json:
        path = path or Path("egress-report.html")
        with output(path, folders) as file:
            write_report(digest, file)
        if str(path) != "-":
            click.echo(f"Wrote {path}", err=True)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(answers(digest))))
    for run in digest.runs:
        warn(run.verdict)
