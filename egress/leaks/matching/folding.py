"""Folding drops case and everything but ASCII letters and digits, so one match sees through
a change of case, separators, line wrapping and UTF-16."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick, Implementation

_LOWER = bytes(range(256)).lower()
_DROPPED = bytes(c for c in range(256) if not bytes([c]).isalnum())
_KEPT = bytes(bytes([c]).isalnum() for c in range(256))
_ASCII_DROPPED = bytes(c for c in _DROPPED if c < 0x80)
_KEPT_WITH_LETTERS = _KEPT[:0x80] + b"\1" * 0x80
# Spaces and punctuation beyond ASCII, and the few letters whose lower case has another length.
_NOT_LETTERS = re.compile(
    "[\x80-\xbf\xd7\xf7\u0130\u023a\u023e\u060c\u061b\u1e9e\u2000-\u2bff\u2c62-\u2c7f"
    "\u3000-\u3003\u3008-\u301f\ua78d\ua7aa-\ua7dc\ufeff-\uff0f\uff1a-\uff20\uff5b-\uff65]"
)
_BLOCK = 256
_SLICE = 64 * 1024
_AT_ONCE = 512 * 1024
_DFA_BYTES = 100_000
# With three or fewer first or rare bytes the library skips ahead to them, and the time that a
# scan takes would then tell which bytes a credential has.
_DECOYS = [bytes([byte]) * 24 for byte in range(0xF5, 0xFA)]


def fold(data: bytes) -> bytes:
    return data.translate(_LOWER, _DROPPED)


def fold_letters(data: bytes) -> bytes:
    """Drops case and all but digits and the letters of every script."""
    return lowered(data).translate(_LOWER, _ASCII_DROPPED)


def lowered(data: bytes) -> bytes:
    """UTF-8 in lower case and with ASCII's spaces for other punctuation, at equal length."""
    if data.isascii():
        return data
    text = data.decode(errors="surrogateescape")
    text = _NOT_LETTERS.sub(lambda mark: " " * len(mark[0].encode()), text)
    return text.lower().replace("\u03c2", "\u03c3").encode(errors="surrogateescape")


class Unfolder:
    """Finds the place in the data of a place in its folded form. Made only after a match."""

    def __init__(self, data: bytes, letters: bool = False) -> None:
        """With `letters`, for the form that `fold_letters` gives."""
        kept = lowered(data).translate(_KEPT_WITH_LETTERS) if letters else data.translate(_KEPT)
        self._kept = kept
        counts = (kept.count(1, at, at + _BLOCK) for at in range(0, len(kept), _BLOCK))
        self._before = [0, *accumulate(counts)]

    def span(self, start: int, end: int) -> tuple[int, int]:
        return self._place(start), self._place(end - 1) + 1

    def _place(self, index: int) -> int:
        block = bisect_right(self._before, index) - 1
        start = block * _BLOCK
        rest = self._kept[start : start + _BLOCK].split(b"\1", index - self._before[block] + 1)[-1]
        return min(start + _BLOCK, len(self._kept)) - len(rest) - 1


class Needles:
    """Many byte strings, looked for in one pass."""

    def __init__(self, needles: Sequence[bytes]) -> None:
        # A DFA is twice as fast, and takes some hundred bytes for each byte of the needles.
        small = sum(map(len, needles)) <= _DFA_BYTES
        kind = Implementation.DFA if small else Implementation.ContiguousNFA
        self._find = BytesAhoCorasick(
            [*needles, *_DECOYS], implementation=kind
        ).find_matches_as_indexes
        self._count = len(needles)
        self._longest = max(map(len, needles), default=0)

    def occur_in(self, data: bytes) -> bool:
        """Quicker than `find`, which waits for the GIL after each of its small slices."""
        if len(data) <= _AT_ONCE:
            return bool(self._find(data))
        view, size = memoryview(data), _AT_ONCE + self._longest
        return any(self._find(view[at : at + size]) for at in range(0, len(data), _AT_ONCE))

    def find(self, data: bytes) -> Iterator[tuple[int, int, int]]:
        """Every (needle's index, start, end). Slices keep the list of matches small."""
        view = memoryview(data)
        for at in range(0, len(data), _SLICE):
            base = max(0, at - self._longest)
            part = view[base : at + _SLICE]
            for index, start, end in self._find(part, overlapping=True):
                if base + end > at and index < self._count:
                    yield index, base + start, base + end
