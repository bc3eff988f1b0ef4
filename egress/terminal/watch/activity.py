"""A growing log as the lists and the counts of a live view, in bounded memory."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from egress.gateway.messages import Approval, Budget
from egress.gateway.secret_hosts import SecretHosts
from egress.records import (
    EndRecord,
    FindingRecord,
    Record,
    RequestRecord,
    ResponseRecord,
    StartRecord,
    Totals,
    Usage,
)
from egress.review import describe
from egress.review.entries import Entry, Joiner, LeakCount, leak_identity

MAX_ROWS = 1000
"""Of each list. Refusals and leaks have their own, so that a flood of requests hides none."""

Item = Entry | Budget | Approval


@dataclass(eq=False, slots=True)
class Row:
    item: Item
    count: int = 0
    """How many attempts it stands for."""
    gone: bool = False
    """The budget or the grant is no longer in force."""


class Rows:
    """One list, with the latest last. A key keeps its Row, so that a selection can hold it."""

    def __init__(self) -> None:
        self._rows: OrderedDict[Hashable, Row] = OrderedDict()

    def all(self) -> list[Row]:
        return list(self._rows.values())

    def add(self, key: Hashable, entry: Entry) -> None:
        row = self._rows.setdefault(key, Row(entry))
        row.item, row.count = entry, row.count + entry.count
        self._rows.move_to_end(key)
        if len(self._rows) > MAX_ROWS:
            self._rows.popitem(last=False)

    def take_back(self, key: Hashable, entry: Entry) -> None:
        if row := self._rows.get(key):
            row.count -= entry.count
            if row.count <= 0:
                del self._rows[key]

    def replace(self, items: Mapping[Hashable, Item]) -> None:
        for key in self._rows.keys() - items.keys():
            self._rows.pop(key).gone = True
        for key, item in items.items():
            self._rows.setdefault(key, Row(item)).item = item


class Activity:
    """An allowed request is listed when it leaves, and its row changes when it ends."""

    def __init__(self, secret_hosts: SecretHosts) -> None:
        self.secret_hosts = secret_hosts
        self.start = StartRecord()
        self.end: EndRecord | None = None
        self.totals = Totals()
        self.usage = Usage(calls=0)
        self.everything, self.refusals, self.leaks = Rows(), Rows(), Rows()
        self.records = 0
        self._joiner = Joiner()
        self._ended_leaks = LeakCount()
        self._open_leaks: dict[int, Hashable] = {}
        """For each open entry with a finding, by its `id()`: its key in `leaks`."""
        self._open: set[int] = set()

    @property
    def leak_attempts(self) -> int:
        return self._ended_leaks.attempts + len(self._open_leaks)

    @property
    def leaks_seen(self) -> int:
        """With the repeats."""
        return self._ended_leaks.seen + len(self._open_leaks)

    def add(self, record: Record) -> None:
        self.records += 1
        for entry in self._joiner.feed([(b"", record)]):
            self._ended(entry)
        entry_id = getattr(record, "id", None)
        if entry_id is not None and (begun := self._joiner.open.get(entry_id)):
            if begun.record is record:
                self._open.add(id(begun))
                self._list(begun)
            if begun.findings and (begun.record is record or isinstance(record, FindingRecord)):
                self._open_leaks[id(begun)] = self._list_leak(begun)

    def _list(self, entry: Entry) -> None:
        self.everything.add(id(entry), entry)
        match record := entry.record:
            case RequestRecord():
                self.totals.requests += entry.count
            case StartRecord() if not self.start.run:
                self.start = record
            case EndRecord():
                self.end = record

    def _ended(self, entry: Entry) -> None:
        if id(entry) in self._open:
            self._open.remove(id(entry))
        else:
            self._list(entry)
        if entry.findings:
            self._list_leak(self._ended_leaks.add(entry))
            self._open_leaks.pop(id(entry), None)
        if isinstance(outcome := entry.last, ResponseRecord):
            self.totals.bytes_up += outcome.bytes_up
            self.totals.bytes_down += outcome.bytes_down
        if usage := entry.usage:
            self.usage += usage
        if entry.refused:
            self.totals.refusals += entry.count
            # One line of policy is missing once, however many paths are tried.
            what = fix_of(entry) or describe.subject(entry, query=False)
            self.refusals.add((entry.host, entry.reason, entry.findings, what), entry)

    def _list_leak(self, entry: Entry) -> Hashable:
        self.secret_hosts.add(entry.host)
        if id(entry) in self._open_leaks:
            self.leaks.take_back(self._open_leaks[id(entry)], entry)
        key = leak_identity(entry.attempt, entry.findings)
        self.leaks.add(key, entry)
        return key


def fix_of(entry: Entry) -> str | None:
    """The line of policy that its refusal names."""
    return getattr(entry.last, "fix", None)
