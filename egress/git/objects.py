"""The objects of a pack that have come so far: where each lies, and its content again."""

import zlib
from array import array
from bisect import bisect_left
from enum import IntEnum

from egress.git.delta import rebuild, rebuilt_size
from egress.git.store import Store
from egress.git.wire import IN_PARTS, unreadable

MAX_DELTA_OBJECT = 100 * 2**20
"""A delta, its base and what it makes are each in memory whole. Forges take no larger file."""
FREE_REBUILT = 2**30
MAX_REBUILT_RATIO = 1000
"""Beyond FREE_REBUILT, for each byte of a pack. A one-line edit stands for a whole file."""

_NO_BASE = -1


class Kind(IntEnum):
    COMMIT = 1
    TREE = 2
    BLOB = 3
    TAG = 4


class Objects:
    """An object is known by its number in the pack. Arrays, since there can be very many."""

    def __init__(self, store: Store) -> None:
        self.numbers: dict[bytes, int] = {}
        """By id."""
        self._store = store
        self._offsets = array("q")
        self._starts = array("q")
        self._ends = array("q")
        self._sizes = array("q")
        self._bases = array("q")
        self._kinds = bytearray()
        self._rebuilt = 0

    def add(
        self, kind: Kind, offset: int, data: tuple[int, int], size: int, base: int | None
    ) -> int:
        """`data` is where its compressed bytes start and end; `size` is what they unpack to."""
        self._kinds.append(kind)
        self._offsets.append(offset)
        self._starts.append(data[0])
        self._ends.append(data[1])
        self._sizes.append(size)
        self._bases.append(_NO_BASE if base is None else base)
        return len(self._kinds) - 1

    def at(self, offset: int) -> int | None:
        number = bisect_left(self._offsets, offset)
        return number if number < len(self._offsets) and self._offsets[number] == offset else None

    def kind(self, number: int) -> Kind:
        return Kind(self._kinds[number])

    def content(self, number: int) -> bytes:
        """Raises Refused."""
        deltas = []
        while (content := self._store.cached(number)) is None and self._bases[number] != _NO_BASE:
            deltas.append(number)
            number = self._bases[number]
        if content is None:
            self._store.cache(number, content := self._inflated(number))
        for number in reversed(deltas):
            delta = self._inflated(number)
            self._spend(rebuilt_size(delta))
            self._store.cache(number, content := rebuild(content, delta))
        return content

    def _inflated(self, number: int) -> bytes:
        self._spend(self._sizes[number])
        pieces = self._store.read(self._starts[number], self._ends[number])
        return b"".join(map(zlib.decompressobj().decompress, pieces))

    def _spend(self, size: int) -> None:
        if size > MAX_DELTA_OBJECT:
            raise unreadable(
                f"it has a delta for a file of over {MAX_DELTA_OBJECT >> 20} MiB; {IN_PARTS}"
            )
        # Even an empty step costs time, and a chain of them can be walked again and again.
        self._rebuilt += size + 1024
        if self._rebuilt > FREE_REBUILT + MAX_REBUILT_RATIO * self._ends[-1]:
            raise unreadable(
                f"its deltas make more than {FREE_REBUILT >> 30} GiB plus {MAX_REBUILT_RATIO:,} "
                f"times its size; {IN_PARTS}"
            )
