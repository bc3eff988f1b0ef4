"""Keeps what has been pushed, within one bound for all pushes, since a delta may need any of it."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from weakref import WeakSet

from cachetools import LRUCache

from egress.git.wire import IN_PARTS, unreadable

MAX_KEPT = 128 * 2**20
"""Of packs as they came, which is compressed. What was used longest ago goes first."""
MAX_CACHED = 32 * 2**20
"""Of unpacked objects. They only save time, so the latest is kept whatever its size."""

_BLOCK = 256 * 1024
_CACHE_ENTRY = 256
"""What an entry costs besides its content."""

# The bounds are the process's, as its memory is. Pushes are read in threads.
_lock = threading.Lock()
_stores: "WeakSet[PackStore]" = WeakSet()
_cache = LRUCache[tuple[object, int], bytes](
    MAX_CACHED, getsizeof=lambda content: min(len(content) + _CACHE_ENTRY, MAX_CACHED)
)


class PackStore:
    """One pack's bytes, and the objects that were last unpacked from them."""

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
