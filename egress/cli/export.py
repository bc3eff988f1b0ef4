import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TextIO

import click

from egress.audit.collections import find_runs, is_collection, runs_below
from egress.audit.folder import RunFolder, find_run, runs_directory
from egress.audit.keyring import Keys, trusted_keys
from egress.audit.verify import verify
from egress.cli import flags
from egress.cli.integrity import ALTERED, unaltered, warn
from egress.cli.streams import while_read
from egress.notices import say
from egress.review.entries import Entry, entries, in_order
from egress.review.export.csv import write_csv, write_rows
from egress.review.export.cyclonedx import write_cyclonedx
from egress.review.export.follow import NewRuns, follow_runs
from egress.review.export.har import write_har
from egress.review.export.ocsf import write_ocsf
from egress.review.filters import LogFilter, parse_since, runs_to_cover
from egress.review.output import output, refuse_evidence

FORMATS = {"csv": write_csv, "ocsf": write_ocsf, "cyclonedx": write_cyclonedx}
_IN_LINES = ("ocsf", "csv")


@click.command()
@flags.runs
@click.option(
    "--format",
    "form",
    type=click.Choice([*FORMATS, "har"], case_sensitive=False),
    help="For a spreadsheet, for a SIEM, an SBOM of the downloads, or the captured exchanges.",
)
@flags.output("The file to write. Default: standard output.")
@click.option("--follow", "-f", is_flag=True, help="Go on as events come. The default is ocsf.")
@click.option("--resend", is_flag=True, help="Send what the collectors of audit.otlp have missed.")
@flags.every
@flags.task
@flags.since
@flags.key
def command(
    runs: tuple[str, ...],
    form: str | None,
    path: Path | None,
    follow: bool,
    resend: bool,
    every: bool,
    tasks: tuple[str, ...],
    since: str | None,
    keys: tuple[Path, ...],
) -> None:
    """Export runs as CSV, OCSF events, a CycloneDX SBOM or HAR.

    RUN is a run's id, a prefix of it, its folder or a folder of runs; the default is the latest. A
    run whose log was altered is left out, and the status is then 1. With --follow, --all or a
    folder of runs also brings those that start later, and none that had ended before --since.

    \b
    Examples:
      egress export --format csv -o run.csv
      egress export --format ocsf --since 1d >> siem.jsonl
      egress export 3f9a --format cyclonedx -o sbom.json
      egress export 3f9a --follow >> siem.jsonl
    """
    if resend:
        if any((runs, form, path, follow, tasks, since)):
            raise click.UsageError("--resend takes nothing else: it knows what is missing where.")
        from egress.cli import resend as resending  # It loads much of what a run needs.

        sys.exit(0 if resending.resend(say) else 1)
    trusted = trusted_keys(keys)
    if follow:
        if form not in (None, *_IN_LINES):
            raise click.UsageError(f"--follow writes {' or '.join(_IN_LINES)}, not one document.")
        if runs and every:
            raise click.UsageError("Give either a run or --all, not both.")
        sys.exit(
            _follow(
                runs, every, LogFilter(tasks=tasks, since=parse_since(since)), form, path, trusted
            )
        )
    if form is None:
        raise click.UsageError(
            f"Missing option '--format'. Choose from: {', '.join(FORMATS)}, har."
        )
    folders = runs_to_cover(runs, every=every, tasks=tasks, since=since)
    verdicts = unaltered(folders, trusted)
    if verdicts:
        with output(path, folders) as file:
            if form != "har":
                chosen = chain.from_iterable(in_order(entries(folder)) for folder in verdicts)
                FORMATS[form](while_read(chosen), file)
            elif not write_har(verdicts, file):
                say("no exchange was captured; name hosts under audit.capture in the policy")
    for verdict in verdicts.values():
        warn(verdict)
    if len(verdicts) < len(folders):
        sys.exit(ALTERED)


def _follow(
    refs: tuple[str, ...],
    every: bool,
    wanted: LogFilter,
    form: str | None,
    path: Path | None,
    trusted: Keys,
) -> int:
    """Gives the status. A file is added to, since a SIEM's agent is reading it."""
    tops = [Path(ref) for ref in refs if is_collection(ref)]
    tops += [runs_directory()] if not refs and (every or wanted != LogFilter()) else []
    named = find_runs(r for r in refs if not is_collection(r)) if refs or tops else [find_run(None)]
    now = datetime.now(UTC).replace(tzinfo=None).isoformat()
    new = NewRuns(lambda: (each for top in tops for each in runs_below(top, _ignore, _ignore)))
    from_then = LogFilter(tasks=wanted.tasks, since=wanted.since or now)
    at_first = [*filter(wanted.may_match, named), *filter(from_then.may_still_match, new())]
    altered: set[RunFolder] = set()

    def accepted(folders: list[RunFolder]) -> list[RunFolder]:
        kept = unaltered(folders, trusted)
        altered.difference_update(kept)
        for folder in set(folders).difference(kept):
            altered.add(folder)
            new.again(folder)
        return list(kept)

    def ended(folder: RunFolder) -> None:
        warn(verdict := verify(folder, trusted))
        if verdict.status == "altered":
            altered.add(folder)

    first = accepted(at_first)
    later = (lambda: accepted(list(filter(wanted.may_match, new())))) if tops else None
    batches = while_read(follow_runs(first, later, ended))
    with suppress(KeyboardInterrupt):
        if path is None or str(path) == "-":
            FORMATS[form or "ocsf"](_flushed(batches, sys.stdout), sys.stdout)
        else:
            refuse_evidence(path, first)
            with path.open("a", encoding="utf-8", newline="") as file:
                is_more_rows = form == "csv" and file.seekable() and file.tell()
                write = write_rows if is_more_rows else FORMATS[form or "ocsf"]
                write(_flushed(batches, file), file)
    return ALTERED if altered else 0


def _ignore(path: Path) -> None:
    """A run may be on its way in."""


def _flushed(batches: Iterable[list[Entry]], file: TextIO) -> Iterator[Entry]:
    for batch in batches:
        yield from batch
        file.flush()
