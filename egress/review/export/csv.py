"""For a spreadsheet: one row an attempt, and one for each other event."""

import csv
import re
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import TextIO

from egress.records import ResponseRecord, StartRecord, UsageRecord
from egress.review import describe, text
from egress.review.captured import capture_of
from egress.review.entries import Decided, Entry

_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@])')


def _fields(record: str, *names: str) -> dict[str, Callable[[Entry], object]]:
    """Of an entry's `record` or its `last`. A column is empty for events that lack its field."""
    return {name: attrgetter(f"{record}.{name}") for name in names}


def _of_calls(field: str, entry: Entry) -> str:
    if field == "model" and isinstance(entry.record, UsageRecord) and entry.usage:
        return entry.usage.model or ""
    return " ".join(dict.fromkeys(filter(None, (getattr(call, field) for call in entry.calls))))


def _of_usage(field: str, entry: Entry) -> object:
    return getattr(entry.usage, field, None)


def _of_start(field: str, entry: Entry) -> object:
    return getattr(entry.record, field) if isinstance(entry.record, StartRecord) else None


COLUMNS: dict[str, Callable[[Entry], object]] = {
    **_fields("record", "time", "run", "task", "seq", "event", "id", "by", "decision"),
    "reason": lambda entry: entry.reason,
    **_fields("record", "protocol", "method", "host", "port", "path", "query"),
    **_fields("record", "address", "rule", "source", "count"),
    "credentials": lambda entry: " ".join(entry.credentials),
    "findings": lambda entry: text.findings(entry.all_findings),
    "leak": lambda entry: " ".join(text.by_outcome(entry.findings)),
    **_fields("last", "status", "error"),
    "bytes_up": lambda e: e.last.bytes_up if isinstance(e.last, ResponseRecord) else None,
    "bytes_down": lambda e: e.last.bytes_down if isinstance(e.last, ResponseRecord) else None,
    **_fields("last", "ms"),
    "subject": describe.subject,
    "detail": describe.detail,
    **_fields("record", "sha256"),
    "unused": lambda entry: "true" if isinstance(entry, Decided) and entry.unused else None,
    "sandbox": lambda e: e.record.name if isinstance(e.record, StartRecord) else None,
    **_fields("record", "previous", "previous_sha256"),
    **{name: partial(_of_calls, name) for name in ("api", "model", "tool", "operation", "url")},
    **{name: partial(_of_usage, name) for name in ("input_tokens", "output_tokens", "cost")},
    "estimated": lambda entry: "true" if entry.usage and entry.usage.estimated else None,
    **{name: partial(_of_start, name) for name in ("user", "machine", "ci")},
    **_fields("record", "changes_sha256"),
    "captured": lambda entry: "true" if capture_of(entry) else None,
}


def write_csv(entries: Iterable[Entry], file: TextIO) -> None:
    csv.writer(file, quoting=csv.QUOTE_STRINGS).writerow(COLUMNS)
    write_rows(entries, file)


def write_rows(entries: Iterable[Entry], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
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
