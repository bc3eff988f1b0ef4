"""Finds a protected table's rows in another layout: as JSON objects, in SQL, in another order.

A row is indexed by the cells that best tell it from the others. Where one of those occurs, the
row's other cells are looked for near it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from egress.leaks.matching.folding import Needles, fold_letters

_SAMPLE = 1000
_KEYS_OF_A_ROW = 2
_ROWS_OF_A_KEY = 8
_KEY = 16
"""Only so much of a cell's start is indexed."""
# Shorter cells turn up by chance, and the sooner if they are numbers.
_SHORTEST_KEY, _SHORTEST_NUMBER_KEY = 5, 10
_SHORTEST_CELL, _SHORTEST_NUMBER = 3, 5
_ENOUGH = 24
_ENOUGH_OF_A_SHORT_ROW = 12
_BYTES_FOR_A_NAME = 48
_JSON_NAME = re.compile(rb"""["'][^"'\n]{1,64}+["'] ?:""")


class Rows:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._rows: dict[bytes, bytes] = {}
        """By key: rows a line each, as their table's number and their folded cells, with tabs."""
        self._entries: list[bytes] = []
        self.all_ascii = True
        self.has_rows_without_a_key = False

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, name: str, rows: Iterable[list[str]]) -> None:
        number = b"%d" % len(self._names)
        self._names.append(name)
        folded = ([fold_letters(cell.encode(errors="replace")) for cell in row] for row in rows)
        sample = list(islice(folded, _SAMPLE))
        varied = _varied_columns(sample)
        for row in chain(sample, folded):
            cells = sorted({cell for cell in row if _counts(cell)}, key=len, reverse=True)
            is_plain = len(cells) < 2 or sum(map(len, cells)) < _ENOUGH_OF_A_SHORT_ROW
            if is_plain or not self._index(row, varied, b"\t".join([number, *cells])):
                self.has_rows_without_a_key |= len(row) > 1

    def _index(self, row: list[bytes], varied: set[int], entry: bytes) -> bool:
        ranked = sorted(enumerate(row), key=lambda each: (each[0] not in varied, -len(each[1])))
        keys = 0
        for column, cell in ranked:
            if len(cell) < (_SHORTEST_NUMBER_KEY if cell.isdigit() else _SHORTEST_KEY):
                continue
            if keys == _KEYS_OF_A_ROW or (keys and column not in varied):
                break
            known = self._rows.get(key := cell[:_KEY])
            if known is None or known.count(b"\n") < _ROWS_OF_A_KEY - 1:
                self._rows[key] = b"%s\n%s" % (known, entry) if known else entry
                keys += 1
        self.all_ascii = self.all_ascii and entry.isascii()
        return bool(keys)

    def build(self) -> None:
        self._keys, self._entries = Needles(list(self._rows)), list(self._rows.values())
        self._rows.clear()

    def find(self, folded: bytes) -> Iterator[tuple[str, int, int]]:
        """Each cell of each row that is there."""
        for key, start, end in self._keys.find(folded):
            for entry in self._entries[key].split(b"\n"):
                number, *cells = entry.split(b"\t")
                reach = len(entry) + _BYTES_FOR_A_NAME * (len(cells) + 4)
                for span in _cells_near(cells, folded, max(0, start - reach), end + reach):
                    yield self._names[int(number)], *span


def without_json_names(data: bytes) -> bytes:
    """At equal length. What is left of an object reads as its row does in the table."""
    return _JSON_NAME.sub(lambda name: b" " * len(name[0]), data)


def _counts(cell: bytes) -> bool:
    return len(cell) >= (_SHORTEST_NUMBER if cell.isdigit() else _SHORTEST_CELL)


def _varied_columns(sample: list[list[bytes]]) -> set[int]:
    starts: defaultdict[int, set[bytes]] = defaultdict(set)
    for row in sample:
        for column, cell in enumerate(row):
            starts[column].add(cell[:_KEY])
    return {column for column, seen in starts.items() if len(seen) * 2 > len(sample)}


def _cells_near(cells: list[bytes], folded: bytes, start: int, end: int) -> list[tuple[int, int]]:
    """Where the cells are, if enough of the row is there. No text counts for two of them."""
    window, spans, found = folded[start:end], [], []
    for cell in cells:
        if (at := window.find(cell)) >= 0:
            window = window.replace(cell, b"\t" * len(cell))
            spans.append((start + at, start + at + len(cell)))
            found.append(len(cell))
    most_of_it = sum(found) * 5 >= sum(map(len, cells)) * 4
    enough = sum(found) >= (_ENOUGH_OF_A_SHORT_ROW if most_of_it else _ENOUGH)
    # One long cell and a short word that happens to be near it are not a row.
    return spans if enough and len(found) > 1 and (most_of_it or sum(found[1:]) >= 8) else []
