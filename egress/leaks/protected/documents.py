"""Finds any distinctive line, any row and any 64-byte passage of the protected files.

A file is indexed by its lines and by blocks of half a passage, since every passage holds a whole
block. A block that matches is then grown both ways, to see whether a whole passage is there.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from egress.leaks.decoding.decoded import is_text
from egress.leaks.hit import Hit, check_count
from egress.leaks.matching.folding import Needles, Unfolder, fold, fold_letters
from egress.leaks.protected.entries import PASSAGE, Protected, is_distinctive
from egress.leaks.protected.rows import Rows, without_json_names
from egress.leaks.protected.tables import Table

_BLOCK = PASSAGE // 2
_ANCHOR = 12
_MANY_CELLS = 2000
_PLACES = 4
"""How many places in the files are remembered for a block that repeats."""

_Place = tuple[str, bytes, int]
"""A file's name, its content and a block's offset; or a name alone, for a whole line."""


class _Index:
    """Lines and blocks under one view of the text: folded, or as it is."""

    def __init__(self, view: Callable[[bytes], bytes]) -> None:
        self.view = view
        self.places: dict[bytes, tuple[_Place, ...]] = {}

    def add(self, key: bytes, place: _Place) -> None:
        places = self.places.get(key, ())
        if len(places) < _PLACES:
            self.places[key] = (*places, place)

    def build(self) -> None:
        # The automaton holds only how each key begins, which keeps a large file affordable.
        lengths: dict[bytes, tuple[int, ...]] = {}
        for key in self.places:
            if len(key) not in (known := lengths.get(key[:_ANCHOR], ())):
                lengths[key[:_ANCHOR]] = (*known, len(key))
        self._anchors, self._lengths = Needles(list(lengths)), list(lengths.values())

    def find(self, data: bytes) -> Iterator[tuple[str, int, int]]:
        if not self.places:
            return
        reached = 0
        for anchor, start, _ in self._anchors.find(data):
            for length in self._lengths[anchor]:
                for name, content, at in self.places.get(data[start : start + length], ()):
                    if not content:
                        yield name, start, start + length
                    elif start + length > reached and (
                        span := self._passage(data, start, start + length, content, at)
                    ):
                        reached = span[1]
                        yield name, *span

    def _passage(
        self, data: bytes, start: int, end: int, content: bytes, at: int
    ) -> tuple[int, int] | None:
        before = content[max(0, at - PASSAGE) : at]
        after = content[at + _BLOCK : at + _BLOCK + PASSAGE]
        left = _longest(len(before), lambda n: data.endswith(self.view(before[-n:]), 0, start))
        right = _longest(len(after), lambda n: data.startswith(self.view(after[:n]), end))
        if left + _BLOCK + right < PASSAGE:
            return None
        grown = len(self.view(before[len(before) - left :])), len(self.view(after[:right]))
        return start - grown[0], end + grown[1]


def _longest(most: int, matches: Callable[[int], bool]) -> int:
    """The greatest length that matches, by bisection: if one does, so do all shorter ones."""
    return bisect_left(range(1, most + 1), True, key=lambda length: not matches(length))


class Documents:
    def __init__(self, files: Iterable[tuple[str, Protected]]) -> None:
        self._folded, self._exact = _Index(fold), _Index(bytes)
        self._letters, self._rows = _Index(fold_letters), Rows()
        self.binary = self.backslashes = False
        for name, entry in files:
            for text in entry.texts:
                if len(fold_letters(text)) >= _ANCHOR:
                    self._add_whole(text.strip(), (name, b"", 0))
            self._add_document(name, entry.document)
        for index in (self._folded, self._exact, self._letters, self._rows):
            index.build()

    def __bool__(self) -> bool:
        return bool(self._folded.places or self._exact.places or self._letters.places or self._rows)

    def _add_document(self, name: str, content: bytes) -> None:
        text = is_text(content)
        self.binary |= not text
        self.backslashes |= b"\\" in content
        whole_line = (name, b"", 0)
        for line in content.splitlines():
            # A longer line is found by its passages, which in other scripts must match exactly.
            if len(line) >= 2 * PASSAGE and text and not line.isascii():
                line = line[: 2 * PASSAGE - 1].decode(errors="ignore").encode()
            if len(line) < 2 * PASSAGE and is_distinctive(line):
                self._add_whole(line.strip(), whole_line)
        for at in range(0, len(content) - _BLOCK + 1, _BLOCK):
            if len(set(block := content[at : at + _BLOCK])) >= 8:
                self._add(block, (name, content, at), self._exact)
        if text:
            self._rows.add(name, Table(content).rows())

    def _add_whole(self, text: bytes, place: _Place) -> None:
        in_letters = not text.isascii() and is_text(text) and len(fold_letters(text)) >= _ANCHOR
        self._add(text, place, self._letters if in_letters else self._exact)

    def _add(self, text: bytes, place: _Place, otherwise: _Index) -> None:
        folded = fold(text)
        if len(folded) >= _ANCHOR and (text.isascii() or len(folded) * 2 >= len(text)):
            self._folded.add(folded, place)
        else:
            otherwise.add(otherwise.view(text), place)

    def find(self, data: bytes, folded: bytes) -> list[Hit]:
        hits = _merged(self._folded.find(folded))
        for hit in _merged(self._folded.find(folded[::-1])):
            hit.start, hit.end = len(folded) - hit.end, len(folded) - hit.start
            hit.layers = ("reversed",)
            hits.append(hit)
        hits = _unfolded(hits, data) + _merged(self._exact.find(data))
        letters = not (data.isascii() or (self._rows.all_ascii and not self._letters.places))
        view = fold_letters(data) if letters else folded
        if letters:
            hits += _unfolded(_merged(self._letters.find(view)), data, letters)
        if self._rows:
            cells = sorted(set(self._rows.find(view)))
            # Cell by cell, redaction keeps what lies between. A whole table would be too many hits.
            gap = len(view) if len(cells) > _MANY_CELLS else 0
            hits += _outside(hits, _unfolded(_merged(cells, gap), data, letters))
        if self._rows.has_rows_without_a_key and (b'":' in data or b"':" in data):
            values = without_json_names(data)
            hits += _outside(hits, _unfolded(_merged(self._folded.find(fold(values))), values))
        return hits


def _unfolded(hits: list[Hit], data: bytes, letters: bool = False) -> list[Hit]:
    if hits:
        unfolder = Unfolder(data, letters)
        for hit in hits:
            hit.start, hit.end = unfolder.span(hit.start, hit.end)
    return hits


def _outside(known: list[Hit], hits: list[Hit]) -> list[Hit]:
    """Those that do not lie within a known one."""
    if not (known and hits):
        return hits
    spans = sorted((hit.start, hit.end) for hit in known)
    starts, reached = [start for start, _ in spans], [0, *accumulate((e for _, e in spans), max)]
    return [hit for hit in hits if hit.end > reached[bisect_right(starts, hit.start)]]


def _merged(spans: Iterable[tuple[str, int, int]], gap: int = 0) -> list[Hit]:
    hits: list[Hit] = []
    for name, start, end in spans:
        if hits and (last := hits[-1]).name == name and start <= last.end + gap:
            last.start, last.end = min(last.start, start), max(last.end, end)
        else:
            hits.append(Hit(kind="protected", name=name, start=start, end=end))
            check_count(len(hits))
    return hits
