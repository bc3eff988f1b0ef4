"""`egress log`: a run's entries as lines of text or JSON."""

import json
import threading
from collections.abc import Iterable, Iterator

import click
import msgspec

from egress.audit.folder import RunFolder
from egress.audit.keyring import usual_keys
from egress.audit.reader import DAMAGED, follow_lines, is_live, parsed
from egress.audit.verify import Verdict, Verification, verify
from egress.policy.units import format_size
from egress.records import ExecRecord, Record, StartRecord
from egress.review import describe
from egress.review.entries import Decided, Entry, Joiner, LeakCount, in_order, join
from egress.review.filters import LogFilter
from egress.review.text import safe, shorten, usage

LONGEST_COMMAND = 2000
"""`--json` and the exports give all that was recorded."""

_ALARMS = {"leak": "LEAK", DAMAGED.event: "DAMAGED"}
_LABELS = _ALARMS | {"credential": "token"}
"""The column holds eight characters."""
_COLOURS = dict.fromkeys(_ALARMS, "red") | {
    "refused": "yellow",
    "cut": "yellow",
    "failed": "magenta",
}


def as_text(entry: Entry, *, with_run: bool, colour: bool) -> str:
    record = entry.record
    verdict = describe.verdict(entry)
    subject = describe.subject(entry)
    if isinstance(record, StartRecord | ExecRecord):
        subject = shorten(subject, LONGEST_COMMAND)
    line = f"{subject}  {describe.detail(entry)}"
    if used := getattr(entry.last, "usage", None):
        line = f"{line.rstrip()}  {'in all, ' * (entry.usage is None)}{usage(used)}"
    if isinstance(entry, Decided) and (response := entry.response) and not entry.unused:
        line += f"  {format_size(response.bytes_up)} up, {format_size(response.bytes_down)} down"
    if entry.credentials:
        line += f"  with {', '.join(entry.credentials)}"
    if isinstance(entry, Decided) and entry.by_gateway:
        line += "  (by the gateway)"
    if isinstance(entry, Decided) and entry.response and entry.response.capture:
        line += f"  (captured as {entry.record.id})"
    if entry.count != 1:
        line += f"  ({entry.count:,} times)"
    if entry.again:
        line += "  (the same leak again)"
    label = _LABELS.get(verdict, verdict).ljust(8)
    if colour and verdict in _COLOURS:
        label = click.style(label, fg=_COLOURS[verdict], bold=verdict in _ALARMS or None)
    head = f"{record.time[:19]}Z {record.run}" if with_run else f"{record.time[:19]}Z"
    return f"{safe(head) if record.time else '':20} {label} {safe(line.rstrip())}"


def as_json(entry: Entry) -> str:
    """Its record, with every finding, and with its `response` record inside."""
    line = entry.line
    if set(entry.all_findings) != set(getattr(entry.record, "findings", ())):
        every = (msgspec.structs.asdict(found).items() for found in entry.all_findings)
        findings = [{name: value for name, value in each if value is not None} for each in every]
        line = msgspec.json.encode({**json.loads(line), "findings": findings})
    if entry.response:
        line = line.rstrip()[:-1] + b',"response":' + entry.response_line + b"}"
    return _printable(line)


def verbatim(records: Iterable[tuple[bytes, Record]]) -> Iterator[str]:
    return (_printable(line) for line, record in records if record is not DAMAGED)


def _printable(line: bytes) -> str:
    text = line.decode(errors="replace")
    # Only a log that Egress did not write this way takes the slow path.
    return text if text.isascii() and text.isprintable() else json.dumps(json.loads(text))


class LogLines:
    """The lines that `egress log` prints for these options."""

    def __init__(self, wanted: LogFilter, *, json: bool, with_run: bool, colour: bool) -> None:
        self._wanted, self._json, self._with_run, self._colour = wanted, json, with_run, colour
        self._verbatim = not wanted.tests() and json
        self._keys = usual_keys()
        self.altered: list[Verdict] = []
        """Of the logs that have been listed to their ends."""

    def of(self, folder: RunFolder) -> Iterator[str]:
        records = Verification(folder, self._keys)
        if self._verbatim:
            yield from verbatim(records)
        else:
            marked = map(LeakCount().add, join(records))
            yield from self._lines(in_order(self._wanted.select(marked)))
        if records.verdict.status == "altered":
            self.altered.append(records.verdict)

    def following(self, folder: RunFolder) -> Iterator[list[str]]:
        """Batches of lines as they come, until the log is sealed or its gateway is gone."""
        joiner = Joiner()
        shown: dict[int, int] = {}
        for lines in _arrivals(folder):
            if self._verbatim:
                yield list(verbatim(parsed(lines)))
                continue
            ready = list(joiner.feed(parsed(lines)))
            if not lines:
                # A long download or a WebSocket is shown while it lasts, and again when it ends.
                pending = joiner.open.values()
                ready += [e for e in pending if shown.get(e.record.seq) != len(e.findings)]
                shown = {entry.record.seq: len(entry.findings) for entry in pending}
            yield list(self._lines(self._wanted.select(ready)))
        unseen = [e for e in joiner.finish() if shown.get(e.record.seq) != len(e.findings)]
        yield list(self._lines(self._wanted.select(unseen)))
        if (verdict := verify(folder, self._keys)).status == "altered":
            self.altered.append(verdict)

    def _lines(self, chosen: Iterable[Entry]) -> Iterator[str]:
        if self._json:
            return (as_json(entry) for entry in chosen if entry.record is not DAMAGED)
        return (as_text(each, with_run=self._with_run, colour=self._colour) for each in chosen)


def _arrivals(folder: RunFolder) -> Iterator[list[bytes]]:
    """The lines in batches. An empty one means that the log has been quiet for a moment."""
    stop = threading.Event()
    batch: list[bytes] = []
    for line in follow_lines(folder.log, stop):
        if line is not None:
            batch.append(line)
        elif not is_live(folder.log):
            stop.set()
        if line is None or len(batch) >= 1000:
            yield batch
            batch = []
    yield batch
