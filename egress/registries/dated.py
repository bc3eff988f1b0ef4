"""A registry whose files' URLs follow from names and versions, and whose lists have no times.

Each version's time is one more request, so the gateway asks for few. One that stays in the list
unasked is checked if it is downloaded.
"""

from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.decision import Decision, Reason, refuse
from egress.policy.model import Registry
from egress.policy.request import Request
from egress.policy.route import Route
from egress.registries.age_search import AgeSearch
from egress.registries.lookups import RegistryWithLookups
from egress.registries.package_rules import File
from egress.registries.routes import IndexFilter

_MOST_LOOKUPS = 400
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
        paths = (self.time_path(name, each) for each in self._search(name).questions())
        return next(filter(None, map(self._time_lookup, paths)), None)

    def versions_left(self, name: str, versions: Iterable[str], index: IndexFilter) -> set[str]:
        """Of those in a package's list. `index` is told of the others."""
        ordered = self.rules.in_order(versions)
        self._lists[name] = ordered[-_REMEMBERED // 10 :]
        search = self._search(name)
        deque(search.questions(), maxlen=0)
        left = set()
        for version in ordered:
            self.rules.learn(self._release(name, version))
        for version in ordered:
            is_dated = self.time_path(name, version) in self._times
            if is_dated or version in search.too_new:
                objection = self.rules.against_file(self._release(name, version))
            else:
                objection = self.rules.against_release(name, version)
            if objection:
                index.hide(version, objection if is_dated else objection.as_presumed())
            else:
                left.add(version)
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

    def _search(self, name: str) -> AgeSearch:
        lines: defaultdict[object, list[str]] = defaultdict(list)
        for version in reversed(self._lists[name] if self.rules.needs_times else []):
            if not self.rules.against_release(name, version):
                lines[self.line_of(version)].append(version)

        def passes(version: str) -> bool | None:
            file = self._release(name, version)
            return not self.rules.against_file(file) or (False if file.published else None)

        return AgeSearch(lines.values(), passes)

    def _time_lookup(self, path: str) -> Route | None:
        if path in self._times:
            return None
        if route := self._asking(path, replace(self.allowed, message="only if it is old enough")):
            return route
        if not self.answered(path):
            message = f"the registry gave no answer for {path}, which tells its age; try again"
            raise refuse(Reason.UNINSPECTABLE, message)
        self.note_time(path, None)
        return None

    def lookup_may_leave(self, name: str) -> bool:
        """A time, unlike a list, approves nothing. Some keep all their files on another host."""
        return not name.endswith(self.list_path("").rpartition("/")[2])

    def _asking(self, path: str, so_far: Decision) -> Route | None:
        if route := self.after_lookup(path, so_far):
            route.most_lookups = _MOST_LOOKUPS
        return route
