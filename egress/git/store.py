"""Keeps what has been pushed, within one bound for all pushes, since a delta may need any of it."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from weakref import WeakSet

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
_cache: OrderedDict[tuple[object, int], bytes] = OrderedDict()
_cached = 0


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
        """Raises Refused if some of it is no longer kept."""
        while start < end:
            number, at = divmod(start, _BLOCK)
            block = self._tail if number == self._full_blocks else self._block(number)
            piece = bytes(block[at : at + end - start])
            start += len(piece)
            yield piece

    def cached(self, number: int) -> bytes | None:
        with _lock:
            if (content := _cache.get(key := (self._name, number))) is not None:
                _cache.move_to_end(key)
        return content

    def cache(self, number: int, content: bytes) -> None:
        global _cached
        with _lock:
            if (key := (self._name, number)) not in _cache:
                _cache[key] = content
                _cached += len(content) + _CACHE_ENTRY
            while _cached > MAX_CACHED and len(_cache) > 1:
                _cached -= len(_cache.popitem(last=False)[1]) + _CACHE_ENTRY

    def close(self) -> None:
        global _cached
        with _lock:
            self._blocks.clear()
            for key in [key for key in _cache if key[0] is self._name]:
                _cached -= len(_cache.pop(key)) + _CACHE_ENTRY

    def _block(self, number: int) -> bytes:
        with _lock:
            if number in self._blocks:
                self._blocks.move_to_end(number)
                return self._blocks[number]
        raise unreadable(
            f"a delta needs an object from beyond the {MAX_KEPT >> 20} MiB that are kept of "
            f"pushes; {IN_PARTS}"
        )
