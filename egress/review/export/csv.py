"""For a spreadsheet: one row an attempt, and one for each other event."""

import csv
import re
from collections.abc import Callable, Iterable
from typing import TextIO

from egress.review import describe, text
from egress.review.entries import Decided, Entry

_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@])')


def _own(name: str) -> Callable[[Entry], object]:
    """A column is empty for the events that lack its field."""
    return lambda entry: getattr(entry.record, name)


def _outcome(name: str, *events: str) -> Callable[[Entry], object]:
    """A field of the record that tells how the entry ended, if that is one of `events`."""

    def value(entry: Entry) -> object:
        last = entry.response or entry.record
        return getattr(last, name) if last.event in events else None

    return value


COLUMNS: dict[str, Callable[[Entry], object]] = {
    **{
        name: _own(name) for name in ("time", "run", "task", "seq", "event", "id", "by", "decision")
    },
    "reason": lambda entry: entry.reason,
    **{name: _own(name) for name in ("protocol", "method", "host", "port", "path", "query")},
    **{name: _own(name) for name in ("address", "rule", "source", "count")},
    "credentials": lambda entry: " ".join(entry.credentials),
    "findings": lambda entry: text.findings(entry.all_findings),
    "leak": lambda entry: " ".join(text.by_outcome(entry.findings)),
    "status": _outcome("status", "response", "exit", "end"),
    "error": _outcome("error", "response", "exit", "file"),
    **{name: _outcome(name, "response") for name in ("bytes_up", "bytes_down")},
    "ms": _outcome("ms", "response", "exit"),
    "subject": describe.subject,
    "detail": describe.detail,
    "sha256": _own("sha256"),
    "unused": lambda entry: "true" if isinstance(entry, Decided) and entry.unused else None,
}


def write_csv(entries: Iterable[Entry], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
    writer.writerow(COLUMNS)
    writer.writerows([_cell(value(entry)) for value in COLUMNS.values()] for entry in entries)


def _cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    value = text.safe(value).encode("ascii", "backslashreplace").decode()
    # A spreadsheet runs a cell that starts so. Where lists are separated by semicolons, it also
    # starts a new cell at each one.
    return _FORMULA.sub("\\g<1>'", value) or None
