"""`egress runs`: one row a run."""

import shlex
from collections.abc import Iterable, Sequence

from msgspec import Struct

from egress.audit.folder import RunFolder
from egress.audit.keyring import Keys
from egress.audit.reader import end_record, is_live, start_record
from egress.audit.verify import Verdict, Verification, verify
from egress.records import RequestRecord, Totals
from egress.review.entries import entries, join, leak_attempts
from egress.review.filters import LogFilter
from egress.review.text import safe, shorten

LONGEST_NAME = 63
"""No sandbox's name is cut, so that each can be copied into a command."""


class Row(Struct, frozen=True):
    run: str
    folder: str
    started: str
    task: str | None
    mode: str | None
    command: tuple[str, ...] | None
    outcome: str
    """As in the `end` record; without one, running or cut-short."""
    status: int | None
    requests: int
    refusals: int
    leaks: int
    leaks_seen: int
    """Repeats of one leak attempt included."""
    name: str | None
    previous: str | None
    setup_runs: tuple[str, ...]
    is_setup: bool
    user: str | None
    machine: str | None
    ci: str | None
    person: str | None
    """By its signature. None if the log was not verified for this list."""


def search(
    folders: Iterable[RunFolder], wanted: LogFilter, keys: Keys, *, verifies: bool
) -> tuple[list[RunFolder], dict[RunFolder, Verdict]]:
    """The runs that match, and verdicts on all if they are read: an altered log may hide a match.

    For a host, only what got through counts, unless refusals or leaks are asked for.
    """
    if not wanted.tests():
        found = list(folders)
        return found, {folder: verify(folder, keys) for folder in found if verifies}
    only_let_out = wanted.hosts and not (wanted.denied or wanted.leaks)
    found, verdicts = [], {}
    for folder in folders:
        records = Verification(folder, keys)
        if sum(entry.let_out or not only_let_out for entry in wanted.select(join(records))):
            found.append(folder)
        verdicts[folder] = records.verdict
    return found, verdicts


def row(folder: RunFolder, verdict: Verdict | None = None) -> Row:
    start, end = start_record(folder.log), end_record(folder.log)
    if end and end.totals:
        outcome, status, totals = end.outcome, end.status, end.totals
    else:
        outcome, status = "cut-short" if is_cut_short(folder) else "running", None
        totals = _counted(folder)
    return Row(
        run=start.run or folder.path.name,
        folder=str(folder.path),
        started=start.time,
        task=start.task,
        mode=start.mode or None,
        command=start.command,
        outcome=outcome,
        status=status,
        requests=totals.requests,
        refusals=totals.refusals,
        leaks=leak_attempts(folder, totals),
        leaks_seen=totals.leaks,
        name=start.name,
        previous=start.previous,
        setup_runs=start.setup_runs,
        is_setup=start.is_setup,
        user=start.user,
        machine=start.machine,
        ci=start.ci,
        person=verdict.person(start) if verdict else None,
    )


def is_cut_short(folder: RunFolder) -> bool:
    return not is_live(folder.log) and end_record(folder.log) is None


def table(rows: Sequence[Row], *, with_person: bool = False) -> list[str]:
    cells: list[tuple[str, ...]] = [
        ("RUN", "STARTED (UTC)", "TASK", "OUTCOME", "REQUESTS", "REFUSED", "LEAKS", "COMMAND")
    ]
    cells += [
        (
            safe(row.run),
            safe(row.started[:19].replace("T", " ")),
            shorten(safe(row.task or "-"), 24),
            safe(row.outcome) + ("" if row.status is None else f" {row.status}"),
            f"{row.requests:,}",
            f"{row.refusals:,}",
            f"{row.leaks:,}",
            shorten(safe(shlex.join(row.command or ()) or _without_command(row)), 40),
        )
        for row in rows
    ]
    sides = "<<<<>>><"
    more = {"NAME": [row.name for row in rows], "PERSON": [r.person for r in rows if with_person]}
    for heading, column in ((heading, each) for heading, each in more.items() if any(each)):
        names = [heading, *(shorten(safe(each or "-"), LONGEST_NAME) for each in column)]
        cells = [(run, name, *rest) for name, (run, *rest) in zip(names, cells, strict=True)]
        sides = "<" + sides
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True)
        ).rstrip()
        for line in cells
    ]


def _without_command(row: Row) -> str:
    if row.mode != "sandbox":
        return f"({row.mode})"
    if row.is_setup:
        return "(setup)"
    if row.command is not None:
        return "(the image's own)"
    return "(exec or Python API)" if row.name else "(Python API)"


def _counted(folder: RunFolder) -> Totals:
    totals = Totals()
    for entry in entries(folder):
        totals.requests += entry.count * isinstance(entry.record, RequestRecord)
        totals.refusals += entry.count * entry.refused
        totals.leaks += entry.count * bool(entry.findings)
    return totals
