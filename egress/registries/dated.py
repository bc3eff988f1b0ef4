"""A registry whose files' URLs follow from names and versions, and whose lists have no times.

Each version's time is one more request, so the gateway asks for few: a client takes the highest
version that is left. A lower one may stay in the list unasked, and is checked if it is downloaded.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.decision import Decision
from egress.policy.model import Registry
from egress.policy.request import Request
from egress.policy.route import Route
from egress.registries.lookups import RegistryWithLookups
from egress.registries.package_rules import File
from egress.registries.routes import IndexFilter

_ALWAYS_ASKED = 8
"""Of the highest versions, among which a patch of an older line is often the newest."""
_MOST_LOOKUPS = 128
"""Enough for those, and then for halving, in each of a package's lines of versions."""
_REMEMBERED = 100_000


class DatedRegistry(RegistryWithLookups):
    """An index's name is its path below the registry's URL."""

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._times: FIFOCache[str, str | None] = FIFOCache(_REMEMBERED)
        """By the path that told it. None: the registry does not tell."""
        self._lists: FIFOCache[str, list[str]] = FIFOCache(_REMEMBERED, lambda e: len(e) + 1)

    @abstractmethod
    def list_path(self, name: str) -> str:
        """Of the index that lists a package's versions."""

    @abstractmethod
    def time_path(self, name: str, version: str) -> str:
        """Of what tells when a version was published."""

    def line_of(self, version: str) -> object:
        """A client looks for the highest version among those for which this is equal."""
        return self.naming.is_prerelease(version)

    def index_url(self, name: str) -> str:
        return self.url + name

    def note_time(self, path: str, time: str | None) -> None:
        self._times[path] = time

    def before_list(self, name: str) -> Route | None:
        """The next lookup that is needed to filter a package's list, if there is one."""
        if not self.rules.needs_times:
            return None
        if name not in self._lists:
            return self._asking(self.list_path(name), self.allowed)
        paths = (self.time_path(name, each) for each in self._worth_asking(name))
        return next(filter(None, map(self._time_lookup, paths)), None)

    def versions_left(self, name: str, versions: Iterable[str], index: IndexFilter) -> set[str]:
        """Of those in a package's list. `index` is told of the others."""
        ordered = self.rules.in_order(versions)
        self._lists[name] = ordered[-_REMEMBERED // 10 :]
        left, lines_with_one = set(), set()
        hidden = []
        for version in reversed(ordered):
            file, line = self._release(name, version), self.line_of(version)
            self.rules.learn(file)
            is_dated = self.time_path(name, version) in self._times
            if is_dated or line not in lines_with_one:
                objection = self.rules.against_file(file)
            else:
                objection = self.rules.against_release(name, version)
            if objection:
                hidden.append((version, objection if is_dated else objection.as_presumed()))
            else:
                left.add(version)
                lines_with_one.add(line)
        for version, objection in reversed(hidden):
            index.hide(version, objection)
        return left

    def route_release(self, request: Request, file: File, time_path: str) -> Route:
        """A file that holds code."""
        rules, name = self.rules, file.name
        if objection := rules.against_release(name, file.version):
            # Its other versions are wanted, to name the nearest that is clean.
            unlisted = objection.nearest and name not in self._lists
            refusal = self.refusal(objection.decision())
            route = self._asking(self.list_path(name), refusal) if unlisted else None
        else:
            route = self._time_lookup(time_path) if rules.needs_times else None
        dated = replace(file, published=self._times.get(time_path))
        return route or self.route_file(request, file.url, dated)

    def _release(self, name: str, version: str) -> File:
        return File(name, version, "", "", (), self._times.get(self.time_path(name, version)))

    def _worth_asking(self, name: str) -> Iterator[str]:
        """It goes on by the times that are known when the next one is taken."""
        lines: defaultdict[object, list[str]] = defaultdict(list)
        for version in reversed(self._lists[name]):
            if not self.rules.against_release(name, version):
                lines[self.line_of(version)].append(version)

        def passes(version: str) -> bool:
            return not self.rules.against_file(self._release(name, version))

        for versions in lines.values():
            yield from versions[:_ALWAYS_ASKED]
            low, high = _ALWAYS_ASKED, len(versions)
            if not any(map(passes, versions[:low])):
                while low < high:
                    yield versions[middle := (low + high) // 2]
                    low, high = (low, middle) if passes(versions[middle]) else (middle + 1, high)

    def _time_lookup(self, path: str) -> Route | None:
        if path in self._times:
            return None
        route = self._asking(path, replace(self.allowed, message="only if it is old enough"))
        if route is None and self.answered(path):
            self.note_time(path, None)
        return route

    def _asking(self, path: str, so_far: Decision) -> Route | None:
        if route := self.after_lookup(path, so_far):
            route.most_lookups = _MOST_LOOKUPS
        return route
