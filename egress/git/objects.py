"""The objects of a pack that have come so far: where each lies, and its content again."""

import threading
import zlib
from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator
from enum import IntEnum
from weakref import WeakSet

from cachetools import LRUCache

from egress.git.wire import IN_PARTS, unreadable
from egress.policy.decision import Refused

MAX_DELTA_OBJECT = 100 * 2**20
"""A delta, its base and what it makes are each in memory whole. Forges take no larger file."""
FREE_REBUILT = 2**30
MAX_REBUILT_RATIO = 1000
"""Beyond FREE_REBUILT, for each byte of a pack. A one-line edit stands for a whole file."""
MAX_KEPT = 128 * 2**20
"""Of packs as they came, which is compressed. What was used longest ago goes first."""
MAX_CACHED = 32 * 2**20
"""Of unpacked objects. They only save time, so the latest is kept whatever its size."""

_NO_BASE = -1
# The format of a delta: gitformat-pack(5).
_LONGEST_SIZE = 10
_COPY = 0x80
_DEFAULT_COPY = 0x10000

_BLOCK = 256 * 1024
_CACHE_ENTRY = 256
"""What an entry costs besides its content."""

# The bounds are the process's, as its memory is. Pushes are read in threads.
_lock = threading.Lock()
_stores: "WeakSet[PackStore]" = WeakSet()
_cache = LRUCache[tuple[object, int], bytes](
    MAX_CACHED, getsizeof=lambda content: min(len(content) + _CACHE_ENTRY, MAX_CACHED)
)


class Kind(IntEnum):
    COMMIT = 1
    TREE = 2
    BLOB = 3
    TAG = 4


class PackStore:
    """One pack's bytes, and the objects that were last unpacked from them.

    A delta may need any of it, so it is kept, within one bound for all pushes.
    """

    def __init__(self) -> None:
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._full_blocks = 0
        self._tail = bytearray()
        self._name = object()
        with _lock:
            _stores.add(self)

    def append(self, data: bytes) -> None:
        self._tail += data
        while len(self._tail) >= _BLOCK:
            with _lock:
                self._blocks[self._full_blocks] = bytes(self._tail[:_BLOCK])
                if sum(len(store._blocks) for store in _stores) * _BLOCK > MAX_KEPT:
                    max(_stores, key=lambda store: len(store._blocks))._blocks.popitem(last=False)
            del self._tail[:_BLOCK]
            self._full_blocks += 1

    def read(self, start: int, end: int) -> Iterator[bytes]:
        """The pack's bytes in that range. Raises Refused if some of it is no longer kept."""
        while start < end:
            number, at = divmod(start, _BLOCK)
            block = self._tail if number == self._full_blocks else self._block(number)
            piece = bytes(block[at : at + end - start])
            start += len(piece)
            yield piece

    def cached(self, number: int) -> bytes | None:
        with _lock:
            return _cache.get((self._name, number))

    def cache(self, number: int, content: bytes) -> None:
        with _lock:
            _cache[self._name, number] = content

    def close(self) -> None:
        with _lock:
            self._blocks.clear()
            for key in [key for key in _cache if key[0] is self._name]:
                del _cache[key]

    def _block(self, number: int) -> bytes:
        with _lock:
            if number in self._blocks:
                self._blocks.move_to_end(number)
                return self._blocks[number]
        raise unreadable(
            f"a delta needs an object from beyond the {MAX_KEPT >> 20} MiB that are kept of "
            f"pushes; {IN_PARTS}"
        )


class Objects:
    """An object is known by its number in the pack. Arrays, since there can be very many."""

    def __init__(self, store: PackStore) -> None:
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
        """The whole object, rebuilt through its chain of deltas. Raises Refused."""
        deltas = []
        while (content := self._store.cached(number)) is None and self._bases[number] != _NO_BASE:
            deltas.append(number)
            number = self._bases[number]
        if content is None:
            self._store.cache(number, content := self._inflated(number))
        for number in reversed(deltas):
            delta = self._inflated(number)
            self._spend(_rebuilt_size(delta))
            self._store.cache(number, content := _rebuild(content, delta))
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


def _rebuilt_size(delta: bytes) -> int:
    """What the delta says that it makes, so that it can be refused before it does."""
    return _size(delta, _size(delta, 0)[1])[0]


def _rebuild(base: bytes, delta: bytes) -> bytes:
    base_size, at = _size(delta, 0)
    size, at = _size(delta, at)
    if base_size != len(base):
        raise _broken()
    source, made = memoryview(base), bytearray()
    while at < len(delta) and len(made) <= size:
        code, at = delta[at], at + 1
        if code & _COPY:
            # Its low bits say which of an offset's four bytes and a length's three follow.
            fields = 0
            for bit in range(7):
                if code >> bit & 1:
                    fields |= int.from_bytes(delta[at : at + 1]) << 8 * bit
                    at += 1
            start, length = fields & 0xFFFFFFFF, fields >> 32 or _DEFAULT_COPY
            if start + length > len(base):
                raise _broken()
            made += source[start : start + length]
        elif code:
            made += delta[at : at + code]
            at += code
        else:
            raise _broken()
    if at != len(delta) or len(made) != size:
        raise _broken()
    return bytes(made)


def _size(delta: bytes, at: int) -> tuple[int, int]:
    """A size, and where it ends."""
    size = 0
    for count, byte in enumerate(delta[at : at + _LONGEST_SIZE]):
        size |= (byte & 127) << 7 * count
        if byte < 128:
            return size, at + count + 1
    raise _broken()


def _broken() -> Refused:
    return unreadable("its pack holds a broken delta")
