"""Joins an attempt's records, so that a late finding or a cut is seen with its request."""

from collections.abc import Iterable, Iterator
from itertools import batched, islice

from msgspec import Struct

from egress.audit.folder import RunFolder
from egress.audit.reader import parse, read_lines
from egress.audit.record import EVENTS, UNREADABLE, Record
from egress.records import Finding

_MOST_OPEN = 10_000
_MOST_FINDINGS = 200
_SORTED_TOGETHER = 5000


class Entry(Struct, gc=False):
    """An attempt with all that came of it, or any other record by itself."""

    line: bytes
    record: Record
    findings: tuple[Finding, ...] = ()
    """Those that count as leaks."""
    ignored: tuple[Finding, ...] = ()
    """Those that the policy waives."""
    response: Record | None = None
    """For a command, its `exit` record."""
    response_line: bytes = b""
    about: Record | None = None
    """For a package, a push or a stray finding: its request."""
    again: bool = False
    """Its findings only repeat an earlier attempt's. `LeakCount.marking` sets it."""

    @classmethod
    def of(cls, line: bytes, record: Record, about: Record | None = None) -> "Entry":
        entry = cls(line, record, about=about)
        if record.findings:
            entry.add(record.findings)
        return entry

    def add(self, findings: tuple[Finding, ...]) -> None:
        self.findings = _joined(self.findings, tuple(f for f in findings if f.is_leak))
        self.ignored = _joined(self.ignored, tuple(f for f in findings if not f.is_leak))

    @property
    def reason(self) -> str | None:
        """Why it was refused, or cut off after it had been allowed."""
        return self.record.reason or (self.response.reason if self.response else None)

    @property
    def refused(self) -> bool:
        return self.record.decision == "deny" or self.reason is not None

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return self.findings + self.ignored

    @property
    def let_out(self) -> bool:
        """Whether the gateway went on to the far side for it."""
        record = self.about or self.record
        return record.decision == "allow" and not record.unused

    @property
    def host(self) -> str | None:
        record = self.about or self.record
        return record.host or record.address


class Joiner:
    def __init__(self) -> None:
        self.open: dict[int | None, Entry] = {}
        self._last: Record | None = None

    def feed(self, records: Iterable[tuple[bytes, Record]]) -> Iterator[Entry]:
        """Entries as they become complete. Checkpoints and unknown events are left out."""
        pending = self.open
        for line, record in records:
            event = record.event
            if event in ("response", "exit") and record.id in pending:
                entry = pending.pop(record.id)
                entry.response, entry.response_line = record, line
                if event == "response":
                    self._last = entry.record
                yield entry
            elif (record.decision == "allow" and event in ("request", "connection")) or (
                event == "exec" and record.id is not None
            ):
                if record.id in pending:
                    yield pending.pop(record.id)
                elif len(pending) >= _MOST_OPEN:
                    yield from [pending.pop(id) for id in list(islice(pending, _MOST_OPEN // 2))]
                pending[record.id] = Entry.of(line, record)
            elif event == "finding" and record.id in pending:
                pending[record.id].add(record.findings)
            elif event in ("package", "push", "finding"):
                yield Entry.of(line, record, about=self._request(record.id))
            elif event != "checkpoint" and (event in EVENTS or event == UNREADABLE):
                if event == "end":
                    yield from self.finish()
                elif event == "request":
                    self._last = record
                yield Entry.of(line, record)

    def finish(self) -> list[Entry]:
        """Those that never ended."""
        unfinished = list(self.open.values())
        self.open.clear()
        return unfinished

    def _request(self, id: int | None) -> Record | None:
        if id in self.open:
            return self.open[id].record
        return self._last if self._last and self._last.id == id else None


def _joined(old: tuple[Finding, ...], new: tuple[Finding, ...]) -> tuple[Finding, ...]:
    distinct = dict.fromkeys(old + new)
    # If some must go, those that left the sandbox are the ones to keep.
    return tuple(sorted(distinct, key=lambda found: found.outcome != "sent")[:_MOST_FINDINGS])


def join(records: Iterable[tuple[bytes, Record]]) -> Iterator[Entry]:
    joiner = Joiner()
    yield from joiner.feed(records)
    yield from joiner.finish()


def entries(folder: RunFolder) -> Iterator[Entry]:
    """In the order in which they ended."""
    return join((line, parse(line)) for line in read_lines(folder.log))


def in_order(ended: Iterable[Entry]) -> Iterator[Entry]:
    """In the order in which they began, but for one that outlasted thousands of others."""
    for batch in batched(ended, _SORTED_TOGETHER):
        if any(entry.record.seq < 0 for entry in batch):
            yield from batch
        else:
            yield from sorted(batch, key=lambda entry: entry.record.seq)
