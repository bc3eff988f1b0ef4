"""Counts leak attempts. A chat client resends its whole history, and with it the same finding."""

from collections import Counter
from collections.abc import Iterable, Iterator

from egress.audit.folder import RunFolder
from egress.audit.record import Record
from egress.records import Finding
from egress.review import text
from egress.review.entries import Entry, entries

_MOST_REMEMBERED = 100_000


def identity(attempt: Record, findings: Iterable[Finding]) -> tuple[object, ...]:
    """Equal for repeats of one leak. A body may be resent to any path, as to count its tokens."""
    path = None if attempt.has_body else attempt.path
    return attempt.run, text.destination(attempt), path, frozenset(findings)


class LeakCount:
    """An attempt whose findings have all been sent to that place in its run is a repeat."""

    def __init__(self) -> None:
        self.seen = 0
        self.outcomes: Counter[tuple[str, ...]] = Counter()
        """The attempts, by the outcomes of their findings."""
        self._known: set[int] = set()

    @classmethod
    def of(cls, folder: RunFolder) -> "LeakCount":
        count = cls()
        for entry in entries(folder):
            count.add(entry)
        return count

    @property
    def attempts(self) -> int:
        return self.outcomes.total()

    def marking(self, ended: Iterable[Entry]) -> Iterator[Entry]:
        """Before any filter or sorting, since the order decides which attempt is the repeat."""
        for entry in ended:
            entry.again = self.add(entry)
            yield entry

    def add(self, entry: Entry) -> bool:
        """Whether it repeats an earlier attempt."""
        if not entry.findings:
            return False
        self.seen += entry.record.count
        keys = {hash(identity(entry.about or entry.record, [found])) for found in entry.findings}
        if keys <= self._known:
            return True
        # Each piece of a value is another part of it.
        is_piece = any(found.is_piece for found in entry.findings)
        if not is_piece and len(self._known) < _MOST_REMEMBERED:
            self._known |= keys
        self.outcomes[tuple(text.by_outcome(entry.findings))] += 1
        return False
