"""A registry that the gateway asks for itself, when a decision hangs on an index."""

import secrets
import time
from abc import abstractmethod
from functools import partial
from operator import itemgetter

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.decision import Decision
from egress.policy.headers import Headers, header
from egress.policy.model import Registry
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.policy.route import Route
from egress.registries.registry import PackageRegistry, url_cache
from egress.registries.routes import Fetch, FilteredIndex, IndexFilter

_LOOKUP_HEADER = b"egress-lookup"
_LOOKUP_SECONDS = 10
"""How long a lookup's answer stands, whether it failed or not."""
_MAX_LOOKUPS = 1600
"""The answers that are remembered: about 1 MiB, as a name is short."""
_MAX_HOPS = 2


class RegistryWithLookups(PackageRegistry):
    """An index has a name, which is usually its package's."""

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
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
        """It notes what the index says, and leaves out what would be refused."""

    def route_given(self, request: Request) -> Route | None:
        if name := self.looked_up_by(request):
            return self._route_lookup(request, name)
        return super().route_given(request)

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

    def route_index(self, request: Request, url: str, name: str) -> Route:
        return self.any_index(request, url, name)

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

    def answered(self, name: str) -> bool:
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
        if self.lookup_may_leave(name) and self.is_own(request):
            route.on_redirect = partial(self.redirected, route)
        return route

    def lookup_may_leave(self, name: str) -> bool:
        """Whether the gateway itself follows the registry's redirect to another host."""
        return False

    def redirected(self, route: Fetch, url: str) -> None:
        if name := self.looked_up_by(route.asked):
            _, hops = self._moved.get(name) or ("", 0)
            if hops < _MAX_HOPS:
                self._moved[name] = (url, hops + 1)
