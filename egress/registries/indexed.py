"""A registry whose files pass only as the exact URLs that its index lists."""

from operator import attrgetter

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.model import Registry
from egress.policy.normalise import request_for
from egress.policy.paths import readings
from egress.policy.request import Request
from egress.policy.route import Route
from egress.registries.links import key_of, server_of
from egress.registries.lookups import RegistryWithLookups
from egress.registries.package_rules import File
from egress.registries.registry import (
    is_below,
    is_download,
    rules_naming_host,
    uphold,
    url_cache,
)
from egress.registries.routes import Fetch, PackageFile

_MAX_FOLDERS = 64
_MAX_FACTS = 1024


class IndexedRegistry(RegistryWithLookups):
    """Its `index_filter` tells `learn` of each file."""

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._files: FIFOCache[str, File] = url_cache(64 << 20, attrgetter("url"))
        self._stores: dict[str, set[str]] = {}
        """For each server that files were listed on, the top folders that they were in."""
        self._seen_folders: set[str] = set()

    def learn(self, file: File) -> None:
        facts = (file.version, file.filename, file.published or "", *file.hashes)
        if sum(map(len, facts)) > _MAX_FACTS:
            return  # No real file has so much to say, and it would not be counted.
        self._files[key_of(file.url)] = file
        self.note_store(file.url)
        self.rules.learn(file)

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
        file = self.listed(request.url) if is_download(request) else None
        if file and not self.looked_up_by(request):
            route = self.route_file(request, file.url, file)
            route.vouched = True
            return route
        return super().route_given(request)

    def route_index(self, request: Request, url: str, name: str) -> Route:
        uphold(self.rules.against_name(name))
        return self.any_index(request, url, name)

    def route_unlisted(self, request: Request, name: str, version: str) -> Route:
        """A file on one of the registry's hosts that no index has listed so far."""
        uphold(self.rules.against_version(name, version))
        if route := self.after_lookup(name, self.so_far(name, version)):
            return route
        uphold(self.rules.against_release(name, version))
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
            if route is None and not self.answered(name):
                raise self.not_listed(request, name)
            return route
        if unapproved:
            if stand_in is None:
                return None
            name = stand_in
        route = self.after_lookup(name, decision)
        if route:
            route.unknown_host = True
        if route is None and allowed.reason and not self.answered(name):
            unknown = "the registry's index, which may list this file, could not be read"
            raise refuse(allowed.reason, f"{allowed.message.rstrip('.')}, and {unknown}")
        return route

    def so_far(self, name: str, version: str) -> Decision:
        """The decision on a file, as far as it can be known without the index."""
        if objection := self.rules.against_release(name, version):
            return self.refusal(objection.decision())
        return replace(self.allowed, message="only if the registry's index lists this exact URL")

    def not_listed(self, request: Request, name: str) -> Refused:
        if self.answered(name):
            message = f"the {self.entry.ecosystem} registry's index does not list {request.url}"
        else:
            message = f"{request.url} cannot be checked: the index of {name} could not be read"
        return refuse(Reason.PACKAGE_NOT_ALLOWED, message)

    def redirected(self, route: Fetch, url: str) -> None:
        if isinstance(route, PackageFile):
            self.note_store(url)
        super().redirected(route, url)
