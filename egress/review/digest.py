"""Everything that a report says of one run or many, gathered in one pass and bounded memory."""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct

from egress.audit.folder import RunFolder
from egress.audit.keys import Keys
from egress.audit.verify import Verdict, Verification
from egress.records import (
    OTHER_HOSTS,
    ConnectionRecord,
    EndRecord,
    GrantRecord,
    PackageRecord,
    PushRecord,
    Record,
    ResponseRecord,
    StartRecord,
)
from egress.review import describe, text
from egress.review.entries import Decided, Entry, LeakCount, join
from egress.review.groups import Group, Groups
from egress.review.packages import PackageFile, distinct
from egress.review.timeline import Timeline

MOST_HOSTS = 20_000
MOST_LISTED = 2000
"""Of packages, of pushes, and of pairs of a credential and a host."""

_ROWS = {"allowed": 1000, "refused": 600, "leak": 400, "exec": 1000}
_OTHER_ROWS = 200


class HostTraffic(Struct, gc=False):
    host: str
    requests: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    unfinished: int = 0
    """Let out with no outcome on record, so their bytes are not counted."""
    unidentified: int = 0
    """Downloads under a plain rule, which may have been packages."""


class DigestedRun(Struct):
    folder: RunFolder
    start: StartRecord
    verdict: Verdict
    end: EndRecord | None
    refusals: int
    leaks: int


class Digest:
    def __init__(self, folders: Iterable[RunFolder], trusted: Keys) -> None:
        self.runs: list[DigestedRun] = []
        self.timeline = Timeline()
        self.leaks = LeakCount()
        self.ignored = 0
        """Attempts with a finding that the policy waives."""
        self.refusals: Counter[str] = Counter()
        """By reason."""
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
        self._downloads: dict[PackageFile, None] = {}
        self._pushed: deque[int] = deque(maxlen=MOST_LISTED)
        """The ids of the latest `push` records, which come before their requests end."""
        self._hosts: dict[str, HostTraffic] = {}
        self._groups: dict[tuple[str, str], Groups] = {}
        for folder in folders:
            self._read(folder, trusted)
        self.packages = distinct(self._downloads)

    def hosts(self) -> list[HostTraffic]:
        return sorted(self._hosts.values(), key=lambda host: (-host.bytes_up, host.host))

    def traffic(self) -> HostTraffic:
        total = HostTraffic("")
        for host in self._hosts.values():
            total.requests += host.requests
            total.bytes_up += host.bytes_up
            total.bytes_down += host.bytes_down
            total.unfinished += host.unfinished
        return total

    def tables(self) -> list[Groups]:
        return list(self._groups.values())

    def groups(self, *verdicts: str) -> list[Group]:
        tables = [each for each in self.tables() if not verdicts or each.verdict in verdicts]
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
        refusals, leaks = self.refusals.total(), self.leaks.attempts
        self._pushed.clear()
        start, end = None, None
        for entry in join(verification):
            record = entry.record
            verdict, outcome = describe.verdict(entry), ""
            if isinstance(entry, Decided):
                if entry.record.let_out:
                    self._let_out(entry)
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
                    self.refusals[(entry.reason or "refused")[:40]] += entry.count
            if entry.ignored:
                self.ignored += entry.count
            for lane in _lanes(entry):
                self.timeline.add(lane, record.time, entry.count)
            table = self._groups.get((verdict, outcome))
            if table is None:
                table = self._groups[verdict, outcome] = Groups(
                    verdict, _ROWS.get(verdict, _OTHER_ROWS)
                )
            table.add(entry, outcome)
        self.runs.append(
            DigestedRun(
                folder,
                start or StartRecord(),
                verification.verdict,
                end,
                self.refusals.total() - refusals,
                self.leaks.attempts - leaks,
            )
        )

    def _let_out(self, entry: Decided) -> None:
        record, response = entry.record, entry.response
        traffic = self._host(record.host or record.address or OTHER_HOSTS)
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

    def _host(self, name: str) -> HostTraffic:
        traffic = self._hosts.get(name)
        if traffic is None:
            name = name if len(self._hosts) < MOST_HOSTS else OTHER_HOSTS
            traffic = self._hosts.setdefault(name, HostTraffic(name))
        return traffic

    def _other(self, record: Record) -> None:
        if isinstance(record, ResponseRecord):  # Its request is no longer known.
            traffic = self._host(OTHER_HOSTS)
            traffic.bytes_up += record.bytes_up
            traffic.bytes_down += record.bytes_down
        elif isinstance(record, PackageRecord):
            download = PackageFile.of(record)
            if download in self._downloads or len(self._downloads) < MOST_LISTED:
                self._downloads[download] = None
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
