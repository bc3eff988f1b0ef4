import sys
from itertools import chain
from pathlib import Path

import click

from egress.audit.keys import trusted_keys
from egress.cli import flags
from egress.cli.integrity import ALTERED, unaltered, warn
from egress.cli.streams import while_read
from egress.review.entries import entries, in_order
from egress.review.export.csv import write_csv
from egress.review.export.cyclonedx import write_cyclonedx
from egress.review.export.ocsf import write_ocsf
from egress.review.filters import runs_to_cover
from egress.review.output import output

FORMATS = {"csv": write_csv, "ocsf": write_ocsf, "cyclonedx": write_cyclonedx}


@click.command()
@flags.runs
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    required=True,
    help="For a spreadsheet, for a SIEM, or an SBOM of what was downloaded.",
)
@flags.output("The file to write. Default: standard output.")
@flags.every
@flags.task
@flags.since
@flags.key
def command(
    runs: tuple[str, ...],
    form: str,
    path: Path | None,
    every: bool,
    tasks: tuple[str, ...],
    since: str | None,
    keys: tuple[Path, ...],
) -> None:
    """Export runs as CSV, OCSF events or a CycloneDX SBOM.

    RUN is a run's id, a prefix of it or its folder; the default is the latest. A run whose log
    was altered is left out, and the status is then 1.

    \b
    Examples:
      egress export --format csv -o run.csv
      egress export --format ocsf --since 1d >> siem.jsonl
      egress export 3f9a --format cyclonedx -o sbom.json
    """
    folders = runs_to_cover(runs, every=every, tasks=tasks, since=since)
    verdicts = unaltered(folders, trusted_keys(keys))
    if verdicts:
        with output(path, folders) as file:
            chosen = chain.from_iterable(in_order(entries(folder)) for folder in verdicts)
            FORMATS[form](while_read(chosen), file)
    for verdict in verdicts.values():
        warn(verdict)
    if len(verdicts) < len(folders):
        sys.exit(ALTERED)
