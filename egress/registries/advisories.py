"""Which advisories list a version, by OSV's rules. egress/advisories/ makes the index."""

import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from egress.policy.model import AdvisoryIndex, Severity
from egress.registries.naming import Naming

BUCKETS = 1024
"""An index is split by name, so that a start decodes none of it and a request a small part."""
RATINGS: tuple[str, ...] = (*get_args(Severity), "malware")

Event = tuple[Literal["introduced", "fixed", "last_affected", "limit"], str]


class Advisory(Struct, frozen=True, array_like=True, gc=False):
    """What one record says of one package."""

    id: str
    rating: str | None
    """One of RATINGS."""
    summary: str
    aliases: tuple[str, ...]
    versions: tuple[str, ...]
    ranges: tuple[tuple[Event, ...], ...]

    def __str__(self) -> str:
        about = ": ".join(filter(None, (self.rating, self.summary)))
        return f"{self.id} ({about})" if about else self.id


def bucket_of(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) % BUCKETS


_decode = msgspec.json.Decoder(dict[str, list[Advisory]]).decode


@lru_cache(maxsize=64)
def _unpacked(bucket: bytes) -> dict[str, list[Advisory]]:
    return _decode(zlib.decompress(bucket)) if bucket else {}


class Advisories:
    """Those that count. One with no rating always does."""

    def __init__(
        self,
        indexes: Sequence[AdvisoryIndex],
        naming: Naming,
        least: Severity | None = None,
        excepted: Collection[str] = (),
    ) -> None:
        self._indexes = [index for index in indexes if index.records]
        self._naming = naming
        self._below = RATINGS[: RATINGS.index(least or "low")]
        self._excepted = {each.upper() for each in excepted}
        # Both are asked for each file of an index.
        self._tests = lru_cache(maxsize=256)(self._tests_for)
        self.listing = lru_cache(maxsize=4096)(self._listing)

    def mention(self, name: str) -> bool:
        return bool(self._indexes and self._tests(name))

    def fixes(self, name: str) -> set[str]:
        """The versions that a record says mend something. Another record may list them."""
        events = (event for each, _ in self._tests(name) for r in each.ranges for event in r)
        return {self._naming.from_osv(version) for kind, version in events if kind == "fixed"}

    def _listing(self, name: str, version: str) -> list[Advisory]:
        """The worst first."""
        found = {each.id: each for each, lists in self._tests(name) if lists(version)}
        return sorted(found.values(), key=lambda each: (-_rank(each.rating), each.id))

    def _tests_for(self, name: str) -> list[tuple[Advisory, Callable[[str], bool]]]:
        name = self._naming.blocked_as(name)
        buckets = (_unpacked(index.buckets[bucket_of(name)]) for index in self._indexes)
        return [
            (each, _test(each, self._naming.order))
            for bucket in buckets
            for each in bucket.get(name, ())
            if each.rating not in self._below
            if self._excepted.isdisjoint(id.upper() for id in (each.id, *each.aliases))
        ]


def worst(ratings: Iterable[str | None]) -> str | None:
    return max(ratings, key=_rank, default=None)


def _rank(rating: str | None) -> int:
    return RATINGS.index(rating) if rating else -1


def _test(advisory: Advisory, order: Callable[[str], Any]) -> Callable[[str], bool]:
    """Where a version cannot be read, the record's list decides. With none, it is affected."""
    spelled, listed = set(advisory.versions), set()
    for each in spelled:
        with suppress(ValueError):
            listed.add(order(each))
    ranges = []
    for events in advisory.ranges:
        with suppress(ValueError):
            ranges.append(_Range(events, order))
    always = len(ranges) < len(advisory.ranges) and not spelled

    def lists(version: str) -> bool:
        if always or version in spelled:
            return True
        try:
            key = order(version)
        except ValueError:
            return any(each.is_endless or not spelled for each in ranges)
        return key in listed or any(each.covers(key) for each in ranges)

    return lists


class _Range:
    def __init__(self, events: Sequence[Event], order: Callable[[str], Any]) -> None:
        """`introduced: "0"` is before every version, and a `limit` with a * is after them all."""
        self._from_the_first = ("introduced", "0") in events
        limits = [version for kind, version in events if kind == "limit"]
        self._limit = None if not limits or "*" in "".join(limits) else max(map(order, limits))
        steps = (e for e in events if e[0] != "limit" and e != ("introduced", "0"))
        # Of two at one version, a fix ends the range before, and `last_affected` the new one.
        turns = {"fixed": 0, "introduced": 1, "last_affected": 2}
        self._steps = sorted((order(version), turns[kind], kind) for kind, version in steps)
        self.is_endless = self._from_the_first and not self._steps and self._limit is None

    def covers(self, key: Any) -> bool:
        affected = self._from_the_first
        for at, _, kind in self._steps:
            if key > at or (key == at and kind != "last_affected"):
                affected = kind == "introduced"
        return affected and (self._limit is None or key < self._limit)
