"""A cache of short things that repeat, such as headers, in bounded memory."""

_MOST_BYTES = 2 << 20
_OVERHEAD = 200


class Memo[K, V](dict[K, V]):
    """It starts afresh when full, which needs no lock and no bookkeeping on a lookup."""

    def __init__(self, longest: int = 1024) -> None:
        super().__init__()
        self._longest = longest
        self._used = 0

    def keep(self, key: K, value: V, size: int) -> None:
        if size > self._longest:
            return
        if self._used > _MOST_BYTES:
            self.clear()
        self._used += size + _OVERHEAD
        self[key] = value

    def clear(self) -> None:
        super().clear()
        self._used = 0
