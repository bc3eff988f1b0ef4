"""Tells the attempts that may have carried the first pieces of a secret sent a little at a time.

Only the piece that tips the count has a finding. Those before it look clean, and were let out.
"""

from collections.abc import Iterable

from egress.audit.record import MASK, Record
from egress.review.entries import Entry

MOST_LEAKS = 1000


class FirstPieces:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._places: dict[str | None, set[tuple[str | None, str, str]]] = {}
        self._domains: set[str] = set()
        leaks = ((e.about or e.record, f) for e in entries for f in e.findings if f.is_piece)
        for _, (record, found) in zip(range(MOST_LEAKS), leaks, strict=False):
            if MASK in (host := record.host or ""):
                self._domains.add(host.rpartition(MASK)[2].partition(".")[2])
            place = record.method, found.where, _first_segment(record)
            self._places.setdefault(record.host, set()).add(place)

    def may_be_in(self, record: Record) -> bool:
        """One for which the gateway put in a credential is taken for the job's own."""
        if record.credentials:
            return False
        if any((record.host or "").endswith(f".{domain}") for domain in self._domains):
            return True
        return any(_is_like(record, *place) for place in self._places.get(record.host, ()))


def _is_like(record: Record, method: str | None, where: str, segment: str) -> bool:
    if record.method != method:
        return False
    if where == "query":
        return bool(record.query)
    if where == "body":
        return record.has_body
    return where != "path" or MASK in segment or segment == _first_segment(record)


def _first_segment(record: Record) -> str:
    return (record.path or "").removeprefix("/").partition("/")[0]
