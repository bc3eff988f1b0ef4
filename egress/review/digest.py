"""Everything that a report says of one run or many, gathered in one pass and bounded memory."""

from array import array
from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.audit.keyring import Keys
from egress.audit.links import Link, check_link
from egress.audit.verify import Verdict, Verification
from egress.records import (
    OTHER_HOSTS,
    Call,
    CallRecord,
    ConnectionRecord,
    DnsRecord,
    EndRecord,
    GrantRecord,
    PackageRecord,
    PushRecord,
    Record,
    ResponseRecord,
    StartRecord,
    Traffic,
    Usage,
    UsageRecord,
)
from egress.review import describe, text
from egress.review.entries import Decided, Entry, LeakCount, distinct, join, package_file
from egress.review.timeline import Timeline

MOST_HOSTS = 20_000
MOST_LISTED = 2000
"""Of pushes, and of pairs of a host and a credential or a call."""
MOST_PACKAGES = 10_000
LONGEST_TEXT = 400
LONGEST_DETAIL = 1200
"""For a leak, whose findings are each spelled out."""

_ROWS = {"allowed": 1000, "refused": 600, "leak": 400, "exec": 1000}
_OTHER_ROWS = 200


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
    line: int
    first: str
    last: str
    credentials: tuple[str, ...] = ()
    query: str | None = None
    count: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


class Groups:
    """Entries grouped into a bounded number of rows, ever more coarsely as the rows run out.

    Each verdict has its own, so that a flood of one cannot take the rows of another.
    """

    def __init__(self, verdict: str, outcome: str) -> None:
        self.verdict, self._outcome = verdict, outcome
        self.rows = _ROWS.get(verdict, _OTHER_ROWS)
        self._exact: dict[object, Group] = {}
        self._by_host: dict[object, Group] = {}
        self._rest: Group | None = None

    def add(self, entry: Entry) -> None:
        record, key = entry.record, _row_key(entry)
        group = self._exact.get(key)
        if group is None:
            group = self._new_or_coarser(key, entry)
        elif group.query and group.query != entry.request.query:
            group.query = None
            group.subject = _short(describe.subject(entry, query="?(several queries)"))
        group.count += entry.count
        if record.time > group.last:
            group.last = record.time
        if isinstance(response := entry.response, ResponseRecord):
            group.bytes_up += response.bytes_up
            group.bytes_down += response.bytes_down

    def all(self) -> list[Group]:
        return [*self._exact.values(), *self._by_host.values(), *filter(None, [self._rest])]

    @property
    def by_host(self) -> int:
        return sum(group.count for group in self._by_host.values())

    @property
    def only_counted(self) -> int:
        return self._rest.count if self._rest else 0

    def _new_or_coarser(self, key: object, entry: Entry) -> Group:
        if len(self._exact) < self.rows:
            group = self._group(entry, describe.subject(entry), describe.detail(entry))
            self._exact[key] = group
            group.credentials, group.query = entry.credentials, entry.request.query
            return group
        host, why = entry.host, self._outcome or entry.reason or ""
        key = (entry.record.run, host, why)
        if key in self._by_host:
            return self._by_host[key]
        if host and len(self._by_host) < self.rows // 2:
            self._by_host[key] = self._group(entry, f"{host} (further attempts)", why)
            return self._by_host[key]
        if self._rest is None:
            self._rest = self._group(entry, "(all the rest)", self._outcome)
            self._rest.host, self._rest.brief = self._rest.subject, "various"
        return self._rest

    def _group(self, entry: Entry, subject: str, detail: str) -> Group:
        record = entry.record
        return Group(
            run=record.run,
            verdict=self.verdict,
            outcome=self._outcome,
            host=_short(entry.host or "(no host)"),
            brief=_short(text.findings(entry.findings) or entry.reason or ""),
            mixed=len(text.by_outcome(entry.findings)) > 1,
            subject=_short(subject),
            detail=text.shorten(detail, LONGEST_DETAIL if entry.findings else LONGEST_TEXT),
            line=record.seq + 1,
            first=record.time,
            last=record.time,
        )


class HostTraffic(Traffic, kw_only=True, gc=False):
    host: str
    unfinished: int = 0
    """Let out with no outcome on record, so their bytes are not counted."""
    unidentified: int = 0
    """Downloads under a plain rule, which may have been packages."""


class Asked(Struct, gc=False):
    """How often one model, tool or operation was asked for at one host."""

    host: str
    api: str
    what: str
    allowed: int = 0
    refused: int = 0


class DigestedRun(Struct):
    folder: RunFolder
    start: StartRecord
    verdict: Verdict
    end: EndRecord | None
    refusals: int
    leaks: int
    bytes_up: int
    usage: Usage
    link: Link | None = None
    """To the named sandbox's run before."""

    @property
    def person(self) -> str:
        return self.verdict.person(self.start)


class Digest:
    def __init__(self, folders: Iterable[RunFolder], trusted: Keys) -> None:
        self.runs: list[DigestedRun] = []
        self.timeline = Timeline()
        self.leaks = LeakCount()
        self.ignored = 0
        """Attempts with a finding that the policy waives."""
        self.refusals = 0
        self.credentials: Counter[tuple[str, str]] = Counter()
        self.pushes: list[PushRecord] = []
        self.approvals: list[GrantRecord] = []
        self.unlisted: Counter[str] = Counter()
        """How many records of an event did not fit in its list."""
        self.pushes_accepted = 0
        self.pushes_unknown = False
        self.kinds_sent: set[str] = set()
        """Of the findings that left."""
        self.in_pieces = False
        self.relayed = 0
        """Connections that were let out under `tcp` and `tls` rules."""
        self.tables: dict[tuple[str, str], Groups] = {}
        """By verdict and outcome."""
        self._downloads: dict[PackageRecord, array[int]] = {}
        """For each file, the places of its runs in `runs`."""
        self._pushed: deque[int] = deque(maxlen=MOST_LISTED)
        """The ids of the latest `push` records, which come before their requests end."""
        self._asked: dict[tuple[str | None, str, str], Asked] = {}
        self.usage = Usage(calls=0)
        self._by_model: dict[str, Usage] = {}
        self._hosts: dict[str, HostTraffic] = {}
        for folder in folders:
            self._read(folder, trusted)
        self.packages = distinct(self._downloads)
        given = {run.start.run: run.folder for run in self.runs}
        for run in self.runs:
            if run.verdict.status != "altered":
                run.link = check_link(run.folder, run.start, trusted, given)

    def hosts(self) -> list[HostTraffic]:
        return sorted(self._hosts.values(), key=lambda host: (-host.bytes_up, host.host))

    def runs_of(self, package: PackageRecord) -> list[int]:
        """Their places in `runs`. Some may have read only parts of the file."""
        files = {package, replace(package, sha256=None)}
        return sorted({place for file in files for place in self._downloads.get(file, ())})

    def asked(self) -> list[Asked]:
        return sorted(self._asked.values(), key=lambda each: (each.host, each.api, each.what))

    def usage_by_model(self) -> list[tuple[str, Usage]]:
        """The dearest first."""
        return sorted(self._by_model.items(), key=lambda m: (-(m[1].cost or 0), -m[1].tokens, m[0]))

    def groups(self, *verdicts: str) -> list[Group]:
        tables = [each for each in self.tables.values() if not verdicts or each.verdict in verdicts]
        return sorted((g for table in tables for g in table.all()), key=lambda g: (g.first, g.line))

    def leak_groups(self) -> list[Group]:
        """The worst first."""
        return sorted(
            self.groups("leak"), key=lambda g: (g.outcome != "sent", g.outcome == "blocked")
        )

    def refusal_groups(self) -> list[Group]:
        """Those with a finding are among the leaks."""
        return sorted(self.groups("refused", "cut"), key=lambda group: -group.count)

    def _read(self, folder: RunFolder, trusted: Keys) -> None:
        verification = Verification(folder, trusted)
        refusals, leaks = self.refusals, self.leaks.attempts
        self._pushed.clear()
        start, end, bytes_up, used = None, None, 0, Usage(calls=0)
        for entry in join(verification):
            record = entry.record
            verdict, outcome = describe.verdict(entry), ""
            if isinstance(entry, Decided):
                if entry.record.let_out:
                    self._let_out(entry)
                    bytes_up += entry.response.bytes_up if entry.response else 0
            elif isinstance(record, StartRecord):
                start = start or record
            elif isinstance(record, EndRecord):
                end = end or record
            else:
                self._other(record)
            if verdict != "allowed":
                if entry.findings:
                    outcome = next(iter(text.by_outcome(entry.findings)))
                    self.leaks.add(entry)
                    self.kinds_sent |= {f.kind[:20] for f in entry.findings if f.outcome == "sent"}
                    self.in_pieces |= any(found.is_piece for found in entry.findings)
                if entry.refused:
                    self.refusals += entry.count
            for call in entry.calls:
                self._count_call(entry, call)
            if usage := entry.usage:
                self._count_usage(usage)
                used += usage
            if entry.ignored:
                self.ignored += entry.count
            for lane in _lanes(entry):
                self.timeline.add(lane, record.time, entry.count)
            if (verdict, outcome) not in self.tables:
                self.tables[verdict, outcome] = Groups(verdict, outcome)
            self.tables[verdict, outcome].add(entry)
        self.runs.append(
            DigestedRun(
                folder,
                start or StartRecord(),
                verification.verdict,
                end,
                self.refusals - refusals,
                self.leaks.attempts - leaks,
                bytes_up,
                used,
            )
        )

    def _let_out(self, entry: Decided) -> None:
        record, response = entry.record, entry.response
        traffic = self._host(entry.host or OTHER_HOSTS)
        traffic.requests += entry.count
        traffic.unidentified += entry.may_hide_package
        self.pushes_unknown |= entry.may_hide_push and record.id not in self._pushed
        if isinstance(record, ConnectionRecord):
            self.relayed += entry.count
        if response:
            traffic.bytes_up += response.bytes_up
            traffic.bytes_down += response.bytes_down
        else:
            traffic.unfinished += entry.count
        for name in entry.credentials:
            known = (name, traffic.host) in self.credentials or len(self.credentials) < MOST_LISTED
            self.credentials[name, traffic.host if known else OTHER_HOSTS] += entry.count

    def _count_call(self, entry: Entry, call: Call) -> None:
        key = entry.host, _short(call.api), _short(text.call(call))
        if key not in self._asked and len(self._asked) >= MOST_LISTED:
            self.unlisted["call"] += 1
            return
        asked = self._asked.setdefault(key, Asked(entry.host or "(no host)", *key[1:]))
        # A WebSocket's messages that left have entries of their own.
        left = isinstance(entry.record, CallRecord) or (entry.let_out and entry.record.calls)
        asked.allowed += entry.count if left else 0
        asked.refused += 0 if left else entry.count

    def _count_usage(self, usage: Usage) -> None:
        model = _short(usage.model or "(not named)")
        if model not in self._by_model and len(self._by_model) >= MOST_LISTED:
            model = "(other models)"
        self._by_model[model] = self._by_model.get(model, Usage(calls=0)) + usage
        self.usage += usage

    def _host(self, name: str) -> HostTraffic:
        traffic = self._hosts.get(name)
        if traffic is None:
            name = name if len(self._hosts) < MOST_HOSTS else OTHER_HOSTS
            traffic = self._hosts.setdefault(name, HostTraffic(host=name))
        return traffic

    def _other(self, record: Record) -> None:
        if isinstance(record, ResponseRecord):  # Its request is no longer known.
            traffic = self._host(OTHER_HOSTS)
            traffic.bytes_up += record.bytes_up
            traffic.bytes_down += record.bytes_down
        elif isinstance(record, PackageRecord):
            download = package_file(record)
            if download in self._downloads or len(self._downloads) < MOST_PACKAGES:
                places = self._downloads.setdefault(download, array("I"))
                if not places or places[-1] != len(self.runs):
                    places.append(len(self.runs))
            else:
                self.unlisted["package"] += 1
        elif isinstance(record, PushRecord):
            self.pushes_accepted += record.accepted
            self._pushed.append(record.id)
            self._list(record, self.pushes)
        elif isinstance(record, GrantRecord):
            self._list(record, self.approvals)

    def _list[R: Record](self, record: R, listed: list[R]) -> None:
        if len(listed) < MOST_LISTED:
            listed.append(record)
        else:
            self.unlisted[record.event] += 1


def _lanes(entry: Entry) -> list[str]:
    """A leak is also refused or allowed. Any other event only widens the chart."""
    passed = isinstance(entry, Decided) and entry.record.let_out
    lane = "refused" if entry.refused else "allowed" if passed else ""
    return [lane, "leak"] if entry.findings else [lane]


def _row_key(entry: Entry) -> object:
    """Equal for entries that share a row."""
    record = entry.record
    if isinstance(entry, Decided) and entry.host is not None:
        asked, response = entry.record, entry.response
        return (
            (record.run, asked.protocol, entry.host, asked.port, asked.reason),
            (entry.request.method, entry.request.path, entry.credentials),
            response and (response.status, response.reason, response.error, response.notice),
            response and response.kept,
            entry.all_findings,
            tuple(entry.calls),
        )
    if isinstance(record, CallRecord):
        return record.run, entry.host, tuple(record.calls)
    if isinstance(record, UsageRecord):
        return record.run, entry.host, record.usage and record.usage.model
    if isinstance(record, DnsRecord) and record.host is not None:
        return record.run, record.type, record.host, entry.all_findings
    if isinstance(record, PackageRecord):
        return record.run, record.ecosystem, record.name, record.version, record.file
    return record.run, record.seq, record.time


def _short(words: str) -> str:
    return text.shorten(words, LONGEST_TEXT)
