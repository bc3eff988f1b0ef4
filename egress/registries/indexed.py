"""A registry whose files pass only as the exact URLs that its index lists."""

import secrets
import time
from abc import abstractmethod
from operator import attrgetter, itemgetter

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.headers import Headers, header
from egress.policy.model import Registry
from egress.policy.normalise import request_for
from egress.policy.paths import readings
from egress.policy.request import Request
from egress.policy.route import Route
from egress.registries.links import key_of, server_of
from egress.registries.package_rules import File
from egress.registries.registry import (
    PackageRegistry,
    is_below,
    is_download,
    rules_naming_host,
    uphold,
    url_cache,
)
from egress.registries.routes import Fetch, FilteredIndex, IndexFilter, PackageFile

_LOOKUP_HEADER = b"egress-lookup"
_LOOKUP_SECONDS = 10
"""How long a lookup's answer stands, whether it failed or not."""
_MAX_LOOKUPS = 1600
"""The answers that are remembered: about 1 MiB, as a name is short."""
_MAX_HOPS = 2
_MAX_FOLDERS = 64
_MAX_FACTS = 1024


class IndexedRegistry(PackageRegistry):
    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._files: FIFOCache[str, File] = url_cache(64 << 20, attrgetter("url"))
        self._stores: dict[str, set[str]] = {}
        """For each server that files were listed on, the top folders that they were in."""
        self._seen_folders: set[str] = set()
        self._lookups: FIFOCache[str, tuple[float, int | None]] = FIFOCache(_MAX_LOOKUPS)
        self._moved: FIFOCache[str, tuple[str, int]] = url_cache(1 << 20, itemgetter(0))
        self._mark = secrets.token_hex(8).encode()
        """Tells the gateway's lookups from the workload's requests. It never goes upstream."""

    @abstractmethod
    def index_url(self, name: str) -> str: ...

    def index_accept(self, request: Request) -> bytes:
        return Fetch.accept

    @abstractmethod
    def index_filter(self, name: str, url: str, asked: Request, headers: Headers) -> IndexFilter:
        """It tells `learn` of each file."""

    def learn(self, file: File) -> None:
        facts = (file.version, file.filename, file.published or "", *file.hashes)
        if sum(map(len, facts)) > _MAX_FACTS:
            return  # No real file has so much to say, and it would not be counted.
        self._files[key_of(file.url)] = file
        self.note_store(file.url)

    def listed(self, url: str) -> File | None:
        return self._files.get(key_of(url))

    def note_store(self, url: str) -> None:
        parts = url.partition("?")[0].split("/", 4)
        folder = "/".join(parts[: 4 if len(parts) > 4 else 3]) + "/"
        if folder not in self._seen_folders and len(self._seen_folders) < _MAX_FOLDERS:
            self._seen_folders.add(folder)
            try:
                store = request_for("GET", folder)
            except ValueError:
                return
            self._stores.setdefault(server_of(store), set()).add(key_of(store.path))

    def route_given(self, request: Request) -> Route | None:
        if name := self.looked_up_by(request):
            return self._route_lookup(request, name)
        if is_download(request) and (file := self.listed(request.url)):
            route = self.route_file(request, file.url, file)
            route.vouched = True
            return route
        return super().route_given(request)

    def route_index(self, request: Request, url: str, name: str) -> Route:
        uphold(self.rules.against_name(name))
        return self.any_index(request, url, name)

    def any_index(self, request: Request, url: str, name: str) -> FilteredIndex:
        """Whether or not the package is approved."""
        route = FilteredIndex(
            self.allowed,
            url,
            request,
            lambda headers: self.index_filter(name, url, request, headers),
        )
        route.accept = self.index_accept(request)
        # An index that sends the client to another host would approve that host's packages.
        return self.prepared(
            route, lambda request, url: self.route_index(request, url, name), leaves=False
        )

    def route_unlisted(self, request: Request, name: str, version: str) -> Route:
        """A file on one of the registry's hosts that no index has listed so far."""
        uphold(self.rules.against_version(name, version))
        if route := self.after_lookup(name, self.so_far(name, version)):
            return route
        raise self.not_listed(request, name)

    def route_elsewhere(self, request: Request, allowed: Decision) -> Route | None:
        server = server_of(request)
        named = [] if self.rules.has_a_ceiling else rules_naming_host(allowed)
        # A rule that names paths on this host is there for something other than the registry.
        ours = not any(rule.paths for rule in named) and (
            server in self._stores or server == server_of(self.base)
        )
        paths = (key_of(request.path), *readings(request.path))
        found = next(filter(None, (self.file_at(path.rstrip("/")) for path in paths)), None)
        if found and ours:
            if not is_download(request):
                raise self.read_only(request)
            return self.route_unlisted(request, *found)
        if found and self.rules.against_scope(found[0]):
            return None  # Even its name is not for this registry to hear.
        if found and is_download(request):
            return self._route_stranger(request, *found, allowed)
        folders = self._stores.get(server, ())
        if not named and any(is_below(request, folder) for folder in folders):
            raise self.read_only(request)
        return None

    def _route_stranger(
        self, request: Request, name: str, version: str, allowed: Decision
    ) -> Route | None:
        """A locked install asks a file host first, before any index has shown that it is one."""
        decision = self.so_far(name, version)
        unapproved = self.rules.against_name(name) and not self.rules.mentions(name)
        # An approved name shows the file host just as well, and says nothing for the workload.
        stand_in = None if self._stores else next(iter(self.rules.approved_names), None)
        if allowed.allowed:
            if unapproved and stand_in and (route := self.after_lookup(stand_in, decision)):
                return route
            route = self.after_lookup(name, allowed if decision.allowed else decision)
            if route is None and not self._answered(name):
                raise self.not_listed(request, name)
            return route
        if unapproved:
            if stand_in is None:
                return None
            name = stand_in
        route = self.after_lookup(name, decision)
        if route:
            route.unknown_host = True
        if route is None and allowed.reason and not self._answered(name):
            unknown = "the registry's index, which may list this file, could not be read"
            raise refuse(allowed.reason, f"{allowed.message.rstrip('.')}, and {unknown}")
        return route

    def so_far(self, name: str, version: str) -> Decision:
        """The decision on a file, as far as it can be known without the index."""
        if objection := self.rules.against_version(name, version):
            return self.refusal(objection.decision())
        return replace(self.allowed, message="only if the registry's index lists this exact URL")

    def after_lookup(self, name: str, decision: Decision) -> Route | None:
        """None when that index has only just been looked up."""
        last = self._lookups.get(name)
        if last and time.monotonic() - last[0] < _LOOKUP_SECONDS:
            return None
        moved = self._moved.get(name)
        route = Route(decision)
        route.lookup = replace(
            request_for("GET", moved[0] if moved else self.index_url(name)),
            headers=((_LOOKUP_HEADER, self._mark + name.encode()),),
        )
        return route

    def not_listed(self, request: Request, name: str) -> Refused:
        if self._answered(name):
            message = f"the {self.entry.ecosystem} registry's index does not list {request.url}"
        else:
            message = f"{request.url} cannot be checked: the index of {name} could not be read"
        return refuse(Reason.PACKAGE_NOT_ALLOWED, message)

    def _answered(self, name: str) -> bool:
        """Registries say in several ways that they have no such package."""
        _, status = self._lookups.get(name) or (0, None)
        return status in (200, 403, 404, 410)

    def looked_up_by(self, request: Request) -> str | None:
        value = header(request.headers, _LOOKUP_HEADER)
        if value is None or not secrets.compare_digest(value[: len(self._mark)], self._mark):
            return None
        return value[len(self._mark) :].decode()

    def _route_lookup(self, request: Request, name: str) -> Route:
        route = self.any_index(request, request.url, name)
        before = self._moved.get(name)

        def ended(status: int | None) -> None:
            if self._moved.get(name) is before:
                self._lookups[name] = (time.monotonic(), status)

        route.on_end = ended
        return route

    def redirected(self, route: Fetch, url: str) -> None:
        if isinstance(route, PackageFile):
            self.note_store(url)
        elif name := self.looked_up_by(route.asked):
            _, hops = self._moved.get(name) or ("", 0)
            if hops < _MAX_HOPS:
                self._moved[name] = (url, hops + 1)
