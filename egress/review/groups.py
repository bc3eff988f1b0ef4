"""Entries grouped into a bounded number of rows, ever more coarsely as the rows run out."""

from msgspec import Struct

from egress.records import DnsRecord, PackageRecord, RequestRecord, ResponseRecord
from egress.review import describe, text
from egress.review.entries import Decided, Entry

LONGEST_TEXT = 400
LONGEST_DETAIL = 1200
"""For a leak, whose findings are each spelled out."""


class Group(Struct, gc=False):
    run: str
    verdict: str
    outcome: str
    """For a leak, the worst of its findings': blocked, redacted or sent."""
    host: str
    brief: str
    """What was found, or else the reason's code."""
    mixed: bool
    """Its findings differ in outcome, so `brief` gives each one's."""
    subject: str
    detail: str
    credentials: tuple[str, ...]
    line: int
    first: str
    last: str
    query: str | None
    count: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


class Groups:
    """Each verdict has its own, so that a flood of one cannot take the rows of another."""

    def __init__(self, verdict: str, rows: int) -> None:
        self.verdict = verdict
        self.rows = rows
        self._exact: dict[object, Group] = {}
        self._by_host: dict[object, Group] = {}
        self._rest: dict[object, Group] = {}

    def add(self, entry: Entry, outcome: str) -> None:
        record, key = entry.record, _key(entry)
        group = self._exact.get(key)
        if group is None:
            group = self._new_or_coarser(key, entry, outcome)
        elif group.query and group.query != _query(entry):
            group.query = None
            group.subject = _short(describe.subject(entry, query=False) + "?(several queries)")
        group.count += entry.count
        if record.time > group.last:
            group.last = record.time
        if isinstance(response := entry.response, ResponseRecord):
            group.bytes_up += response.bytes_up
            group.bytes_down += response.bytes_down

    def all(self) -> list[Group]:
        return [*self._exact.values(), *self._by_host.values(), *self._rest.values()]

    @property
    def by_host(self) -> int:
        return sum(group.count for group in self._by_host.values())

    @property
    def only_counted(self) -> int:
        return sum(group.count for group in self._rest.values())

    def _new_or_coarser(self, key: object, entry: Entry, outcome: str) -> Group:
        if len(self._exact) < self.rows:
            group = self._group(entry, outcome, describe.subject(entry), describe.detail(entry))
            self._exact[key] = group
            group.credentials, group.query = entry.credentials, _query(entry)
            return group
        host, why = entry.host, outcome or entry.reason or ""
        key = (entry.record.run, host, why)
        if key in self._by_host:
            return self._by_host[key]
        if host and len(self._by_host) < self.rows // 2:
            self._by_host[key] = self._group(entry, outcome, f"{host} (further attempts)", why)
            return self._by_host[key]
        if outcome not in self._rest:
            rest = self._rest[outcome] = self._group(entry, outcome, "(all the rest)", outcome)
            rest.host, rest.brief = rest.subject, "various"
        return self._rest[outcome]

    def _group(self, entry: Entry, outcome: str, subject: str, detail: str) -> Group:
        record = entry.record
        return Group(
            run=record.run,
            verdict=self.verdict,
            outcome=outcome,
            host=_short(entry.host or "(no host)"),
            brief=_short(text.findings(entry.findings) or entry.reason or ""),
            mixed=len(text.by_outcome(entry.findings)) > 1,
            subject=_short(subject),
            detail=text.shorten(detail, LONGEST_DETAIL if entry.findings else LONGEST_TEXT),
            credentials=(),
            line=record.seq + 1,
            first=record.time,
            last=record.time,
            query=None,
        )


def _key(entry: Entry) -> object:
    """Equal for entries that share a row."""
    record = entry.record
    if isinstance(entry, Decided) and entry.host is not None:
        asked, response = entry.record, entry.response
        return (
            (record.run, asked.protocol, entry.host, asked.port, asked.reason),
            (asked.method, asked.path, asked.credentials)
            if isinstance(asked, RequestRecord)
            else (),
            response and (response.status, response.reason, response.error, response.notice),
            entry.all_findings,
        )
    if isinstance(record, DnsRecord) and record.host is not None:
        return record.run, record.type, record.host, entry.all_findings
    if isinstance(record, PackageRecord):
        return record.run, record.ecosystem, record.name, record.version, record.file
    return record.run, record.seq, record.time


def _query(entry: Entry) -> str | None:
    return entry.record.query if isinstance(entry.record, RequestRecord) else None


def _short(words: str) -> str:
    return text.shorten(words, LONGEST_TEXT)
