"""Joins an attempt's records, so that a late finding or a cut is seen with its request."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import batched, islice

from msgspec import Struct
from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.audit.reader import DAMAGED, parsed, read_lines
from egress.records import (
    AttemptRecord,
    Call,
    CallRecord,
    CheckpointRecord,
    ConnectionRecord,
    DecisionRecord,
    EndRecord,
    ExecRecord,
    ExitRecord,
    Finding,
    FindingRecord,
    PackageRecord,
    PushRecord,
    Record,
    RequestRecord,
    ResponseRecord,
    Totals,
    UnknownRecord,
    Usage,
    UsageRecord,
)
from egress.review import text

# These bound the memory that reading a log takes, whatever is in it.
_MOST_OPEN = 10_000
_MOST_FINDINGS = 200
_MOST_LEAKS_REMEMBERED = 100_000
_SORTED_TOGETHER = 5000
_NO_REQUEST = RequestRecord()
# How a record's `rule` begins for an entry of `registries` or `git`.
_SECTIONS = ("registries.", "{repo:")
_PACKAGE_FILE = re.compile(
    r"(?:\.(?:whl|egg|tgz|tar(?:\.\w+)?|zip|u?deb|rpm|apk|crate|gem|[jaw]ar|nupkg|conda)|/download)$"
)


class Entry(Struct, gc=False):
    """What every view of a log shows as one item: a record, with those that continue it."""

    line: bytes
    record: Record
    attempt: AttemptRecord | None = None
    """The record itself if it is an attempt. Of a package, push, call or finding, its request."""
    count: int = 1
    """How many attempts it stands for."""
    findings: tuple[Finding, ...] = ()
    """Those that count as leaks."""
    ignored: tuple[Finding, ...] = ()
    """Those that the policy waives."""
    response: ResponseRecord | ExitRecord | None = None
    response_line: bytes = b""
    again: bool = False
    """Its findings only repeat an earlier attempt's. `LeakCount.add` sets it."""

    def add(self, findings: tuple[Finding, ...]) -> None:
        self.findings = _joined(self.findings, tuple(f for f in findings if f.is_leak))
        self.ignored = _joined(self.ignored, tuple(f for f in findings if not f.is_leak))

    @property
    def last(self) -> Record:
        """The record that tells how it ended."""
        return self.response or self.record

    @property
    def reason(self) -> str | None:
        """Why it was refused, or cut off after it had been allowed."""
        return self.record.reason if isinstance(self.record, ResponseRecord) else None

    @property
    def refused(self) -> bool:
        return self.reason is not None

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return self.findings + self.ignored

    @property
    def calls(self) -> list[Call]:
        """What it asked for. Of a WebSocket, the message that was refused: others are entries."""
        return self.record.calls + (self.response.calls if self.response else [])

    @property
    def usage(self) -> Usage | None:
        """What it adds to a run's total. A WebSocket adds nothing: its calls are entries."""
        match self.last:
            case UsageRecord(usage=usage):
                return usage
            case ResponseRecord(usage=usage, status=status) if status != 101:
                return usage
        return None

    @property
    def request(self) -> RequestRecord:
        """An empty one if the record is no request."""
        return self.record if isinstance(self.record, RequestRecord) else _NO_REQUEST

    @property
    def credentials(self) -> tuple[str, ...]:
        return self.request.credentials

    @property
    def let_out(self) -> bool:
        return isinstance(self.attempt, DecisionRecord) and self.attempt.let_out

    @property
    def host(self) -> str | None:
        if isinstance(self.attempt, DecisionRecord):
            return self.attempt.host or self.attempt.address
        return self.attempt.host if self.attempt else None


class Decided(Entry):
    """A request or a connection, with all that came of it."""

    record: DecisionRecord
    response: ResponseRecord | None = None

    @property
    def reason(self) -> str | None:
        return self.record.reason or (self.response.reason if self.response else None)

    @property
    def refused(self) -> bool:
        return self.record.decision == "deny" or self.reason is not None

    @property
    def unused(self) -> bool:
        return isinstance(self.record, ConnectionRecord) and self.record.unused

    @property
    def by_gateway(self) -> bool:
        return self.request.by == "gateway"

    @property
    def may_hide_package(self) -> bool:
        """A package's URL can look like any other: only a page or an API's answer is ruled out."""
        request, response = self.request, self.response
        if request.method not in ("GET", None) or not self._is_under_plain_rule():
            return False
        if response is None:
            return True
        if response.document and not _PACKAGE_FILE.search(request.path or ""):
            return False
        return response.bytes_down > 0 if response.status is None else response.status // 100 == 2

    @property
    def may_hide_push(self) -> bool:
        method, path = self.request.method, self.request.path or ""
        is_push = method == "POST" and path.endswith("/git-receive-pack")
        is_unread = isinstance(self.record, ConnectionRecord)
        return (is_push or is_unread) and self._is_under_plain_rule()

    def _is_under_plain_rule(self) -> bool:
        in_section = (self.record.rule or "").startswith(_SECTIONS)
        return self.record.let_out and not (self.by_gateway or in_section)


class Joiner:
    """Makes entries of records, which may be fed in parts while the log grows."""

    def __init__(self) -> None:
        self.open: dict[int, Entry] = {}
        self._last: AttemptRecord | None = None

    def feed(self, records: Iterable[tuple[bytes, Record]]) -> Iterator[Entry]:
        """Entries as they become complete. Checkpoints and unknown events are left out."""
        pending = self.open
        for line, record in records:
            if isinstance(record, ResponseRecord) and isinstance(pending.get(record.id), Decided):
                self._last = pending[record.id].attempt
                yield self._ended(line, record)
            elif isinstance(record, DecisionRecord):
                entry = Decided(line, record, record, record.count)
                if record.findings:
                    entry.add(record.findings)
                if record.decision == "allow":
                    yield from self._begin(record.id, entry)
                else:
                    self._last = record if isinstance(record, RequestRecord) else self._last
                    yield entry
            else:
                yield from self._other(line, record)

    def finish(self) -> list[Entry]:
        """Those that never ended."""
        unfinished = list(self.open.values())
        self.open.clear()
        return unfinished

    def _other(self, line: bytes, record: Record) -> Iterator[Entry]:
        entry = Entry(line, record)
        match record:
            case ExecRecord():
                yield from self._begin(record.id, entry)
                return
            case ExitRecord() if type(self.open.get(record.id)) is Entry:
                entry = self._ended(line, record)
            case FindingRecord() if record.id in self.open:
                self.open[record.id].add(record.findings)
                return
            case FindingRecord():
                entry.attempt = self._request(record.id)
                entry.add(record.findings)
            case PackageRecord() | PushRecord() | CallRecord() | UsageRecord():
                entry.attempt = self._request(record.id)
            case AttemptRecord():
                entry.attempt, entry.count = record, record.count
                entry.add(record.findings)
            case EndRecord():
                yield from self.finish()
            case CheckpointRecord() | UnknownRecord() if record is not DAMAGED:
                return
        yield entry

    def _begin(self, id: int, entry: Entry) -> list[Entry]:
        """Gives the open entries that have to make room for it."""
        if id in self.open:
            given_up = [self.open.pop(id)]
        elif len(self.open) >= _MOST_OPEN:
            given_up = [self.open.pop(old) for old in list(islice(self.open, _MOST_OPEN // 2))]
        else:
            given_up = []
        self.open[id] = entry
        return given_up

    def _ended(self, line: bytes, record: ResponseRecord | ExitRecord) -> Entry:
        entry = self.open.pop(record.id)
        entry.response, entry.response_line = record, line
        return entry

    def _request(self, id: int) -> AttemptRecord | None:
        if id in self.open:
            return self.open[id].attempt
        return (
            self._last if isinstance(self._last, DecisionRecord) and self._last.id == id else None
        )


def _joined(old: tuple[Finding, ...], new: tuple[Finding, ...]) -> tuple[Finding, ...]:
    each_once = dict.fromkeys(old + new)
    # If some must go, those that left the sandbox are the ones to keep.
    return tuple(sorted(each_once, key=lambda found: found.outcome != "sent")[:_MOST_FINDINGS])


def join(records: Iterable[tuple[bytes, Record]]) -> Iterator[Entry]:
    joiner = Joiner()
    yield from joiner.feed(records)
    yield from joiner.finish()


def entries(folder: RunFolder) -> Iterator[Entry]:
    """In the order in which they ended."""
    return join(parsed(read_lines(folder.log)))


def in_order[E: Entry](ended: Iterable[E]) -> Iterator[E]:
    """In the order in which they began, but for one that outlasted thousands of others."""
    for batch in batched(ended, _SORTED_TOGETHER):
        if any(entry.record.seq < 0 for entry in batch):
            yield from batch
        else:
            yield from sorted(batch, key=lambda entry: entry.record.seq)


def package_file(record: PackageRecord) -> PackageRecord:
    """Equal for every download of one file, whatever its run and its request."""
    return PackageRecord(record.ecosystem, record.name, record.version, record.file, record.sha256)


def distinct(files: Collection[PackageRecord]) -> list[PackageRecord]:
    """uv reads parts of a wheel before it fetches the whole, which then stands for them."""
    parts_of_a_whole = {replace(each, sha256=None) for each in files if each.sha256}
    return [each for each in files if each not in parts_of_a_whole]


def leak_identity(attempt: AttemptRecord | None, findings: Iterable[Finding]) -> tuple[object, ...]:
    """Equal for repeats of one leak. A body may be resent to any path, as to count its tokens."""
    path = attempt.path if isinstance(attempt, RequestRecord) and not attempt.has_body else None
    return text.destination(attempt), path, frozenset(findings)


class LeakCount:
    """Counts leak attempts. A chat client resends its whole history, and with it the same finding.

    An attempt whose findings have all been sent to that place in its run is a repeat.
    """

    def __init__(self) -> None:
        self.seen = 0
        self.outcomes: Counter[tuple[str, ...]] = Counter()
        """The attempts, by the outcomes of their findings."""
        self._known: set[int] = set()

    @property
    def attempts(self) -> int:
        return self.outcomes.total()

    def add(self, entry: Entry) -> Entry:
        """Marks a repeat. Call it before any filter or sorting: the order decides which is one."""
        if not entry.findings:
            return entry
        self.seen += entry.count
        keys = {
            hash((entry.record.run, leak_identity(entry.attempt, [found])))
            for found in entry.findings
        }
        if keys <= self._known:
            entry.again = True
            return entry
        # Each piece of a value is another part of it.
        is_piece = any(found.is_piece for found in entry.findings)
        if not is_piece and len(self._known) < _MOST_LEAKS_REMEMBERED:
            self._known |= keys
        self.outcomes[tuple(text.by_outcome(entry.findings))] += 1
        return entry


def leak_attempts(folder: RunFolder, totals: Totals) -> int:
    """Without the repeats, which `totals.leaks` includes."""
    if totals.leaks <= 1:
        return totals.leaks
    count = LeakCount()
    for entry in entries(folder):
        count.add(entry)
    return count.attempts
