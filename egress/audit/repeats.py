"""Folds a flood of refusals or DNS questions into a few records, whose counts add up exactly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

Fields = dict[str, Any]

WRITTEN_SINGLY = 10
"""So many of the same attempt get a record each. Later ones are counted."""
BURST_BYTES = 2 * 10**6
BYTES_A_SECOND = 4000
"""What each event may add to the log, at once and over time, before details are left out."""

_REMEMBERED = 1024
_NAMED_HOSTS = 8
_ENVELOPE_BYTES = 190
_KIND = ("event", "by", "decision", "reason", "protocol", "listed")
_DETAILS = (
    *("rule", "source", "host", "port", "method", "path", "query"),
    *("address", "type", "message", "fix", "notice"),
)


@dataclass(slots=True)
class _Repeat:
    seen: int = 0
    waiting: Fields | None = None


class Repeats:
    def __init__(self, write: Callable[[Fields], None]) -> None:
        self._write = write
        self._repeats: dict[bytes, _Repeat] = {}
        self._folded: dict[tuple[object, ...], Fields] = {}
        self._allowance: dict[str, float] = {}

    def add(self, fields: Fields) -> None:
        if fields.get("findings"):
            self._write(fields)
            return
        key = msgspec.json.encode({**fields, "id": None, "count": None})
        if key not in self._repeats and len(self._repeats) >= _REMEMBERED:
            self._release_repeats()
            self._repeats.clear()
        repeat = self._repeats.setdefault(key, _Repeat())
        repeat.seen += 1
        if repeat.seen <= WRITTEN_SINGLY:
            self._write_or_fold(fields, len(key))
        elif repeat.waiting is None:
            repeat.waiting = {**fields, "count": _count(fields)}
        else:
            repeat.waiting["count"] += _count(fields)

    def flush(self, seconds: float) -> None:
        """Writes what was counted in the `seconds` since the last time."""
        for event, left in self._allowance.items():
            self._allowance[event] = min(BURST_BYTES, left + seconds * BYTES_A_SECOND)
        self._release_repeats()
        for key, fields in list(self._folded.items()):
            self._write(fields)
            del self._folded[key]

    def _release_repeats(self) -> None:
        for key, repeat in self._repeats.items():
            if repeat.waiting is not None:
                self._write_or_fold(repeat.waiting, len(key))
                repeat.waiting = None

    def _write_or_fold(self, fields: Fields, size: int) -> None:
        left = self._allowance.get(fields["event"], BURST_BYTES) - size - _ENVELOPE_BYTES
        if left >= 0:
            self._write(fields)
            self._allowance[fields["event"]] = left
            return
        kind = tuple(fields.get(name) for name in _KIND)
        host = fields.get("host")
        if (*kind, host) not in self._folded and len(self._folded) >= _NAMED_HOSTS:
            host = None
        if (*kind, host) not in self._folded:
            blanks = {name: None for name in _DETAILS if name in fields}
            self._folded[*kind, host] = fields | blanks | {"host": host, "count": 0, "folded": True}
        self._folded[*kind, host]["count"] += _count(fields)


def _count(fields: Mapping[str, Any]) -> int:
    return int(fields.get("count") or 1)
