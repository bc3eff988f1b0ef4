"""A bound on the memory that bodies take up while the gateway, or a script, holds them."""

import asyncio
from collections import Counter

MAX_HELD_BYTES = 256 * 2**20
MAX_HELD_FOR_ONE_ORIGIN = 96 * 2**20
"""So that an origin that has stopped reading holds up only its own requests."""

HostAndPort = tuple[str, int]


class BodyMemory:
    """A body is charged for what has come of it, so a slow sender costs little."""

    def __init__(self) -> None:
        self._total = 0
        self._by_origin: Counter[HostAndPort] = Counter()
        self._freed = asyncio.Event()

    async def take(self, origin: HostAndPort, size: int, still_to_come: int) -> None:
        """Waits until the whole body would fit, so that no two bodies can wait for each other."""
        while size + still_to_come > self._free(origin):
            self._freed.clear()
            await self._freed.wait()
        self._total += size
        self._by_origin[origin] += size

    def give_back(self, origin: HostAndPort, size: int) -> None:
        self._total -= size
        self._by_origin[origin] -= size
        if not self._by_origin[origin]:
            del self._by_origin[origin]
        self._freed.set()

    def _free(self, origin: HostAndPort) -> int:
        """An origin gets half of what the others leave, so that several cannot take it all."""
        own = self._by_origin[origin]
        return min((MAX_HELD_BYTES - self._total + own) // 2, MAX_HELD_FOR_ONE_ORIGIN) - own
