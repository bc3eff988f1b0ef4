"""What all ecosystems share: a registry's URL, its rules, and where its redirects may lead."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import ClassVar

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.ceiling import CEILING_RULE
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.model import Registry, Rule
from egress.policy.normalise import request_for
from egress.policy.paths import readings
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries.links import key_of, origin_of, server_of
from egress.registries.naming import Naming
from egress.registries.package_rules import File, Objection, PackageRules
from egress.registries.routes import Fetch, PackageFile

Again = Callable[[Request, str], Route]
"""Routes a request for the same thing at another URL."""

_ENTRY_BYTES = 600
"""About what an entry of a cache takes beside its URL, which is in both its key and its value."""


def url_cache[Value](max_bytes: int, url_of: Callable[[Value], str]) -> FIFOCache[str, Value]:
    """It forgets its oldest entries, so that no index can fill the gateway's memory."""
    return FIFOCache(max_bytes, lambda value: _ENTRY_BYTES + 2 * len(url_of(value)))


class PackageRegistry(ABC):
    """One entry of `registries`. Its routing methods raise Refused."""

    naming: ClassVar[Naming]
    rules_class: ClassVar[type[PackageRules]] = PackageRules
    file_route: ClassVar[type[PackageFile]] = PackageFile
    token_scheme: ClassVar[bytes] = b"Bearer "

    def __init__(self, registry: Registry, url: str) -> None:
        self.entry = registry
        self.base = request_for("GET", url.rstrip("/") + "/")
        self.url = self.base.url
        self.rules = self.rules_class(registry, self.naming)
        self.allowed = Decision(rule=f"registries.{registry.ecosystem}", source=registry.source)
        self.aliases = [request_for("GET", url.rstrip("/") + "/") for url in registry.aliases]
        self.siblings: Sequence[PackageRegistry] = (self,)
        """All the policy's entries for its ecosystem, this one too."""
        self.may_reach: Callable[[Request], bool] = lambda _: False
        """Whether the workload could make a request itself."""
        self._prefix = key_of(self.base.path)
        self._redirects: FIFOCache[str, tuple[str, Again]] = url_cache(4 << 20, itemgetter(0))

    @abstractmethod
    def route_below(self, request: Request, rest: str) -> Route | None:
        """A download, by its decoded path below the registry's URL. None: no such route."""

    @abstractmethod
    def client_settings(self, folder: str) -> ClientSettings: ...

    def file_at(self, path: str) -> tuple[str, str] | None:
        """The package and version, if a decoded path looks like one of this ecosystem's files."""
        return None

    def other_origins(self) -> Iterable[Request]:
        """The URLs at which it serves something beside its packages."""
        return ()

    def meet(self, entries: Sequence["PackageRegistry"]) -> None:
        """Told of all the policy's entries for its ecosystem, before any request."""
        self.siblings = entries

    def unaliased(self, request: Request) -> Request | None:
        base = self.base
        for alias in self.aliases:
            if server_of(request) == server_of(alias) and request.path.startswith(alias.path):
                path = base.path + request.path.removeprefix(alias.path)
                protocol = request.protocol if request.websocket else base.protocol
                return replace(
                    request, protocol=protocol, host=base.host, port=base.port, path=path
                )
        return None

    def route_given(self, request: Request) -> Route | None:
        """A URL that the registry itself gave."""
        redirect = self._redirects.get(key_of(request.url))
        if redirect is None or not is_download(request):
            return None
        url, again = redirect
        route = again(request, url)
        route.vouched = True
        return route

    def route_elsewhere(self, request: Request, allowed: Decision) -> Route | None:
        """A URL below no registry's, of which `allowed` is what the `allow` rules say."""
        return None

    def holds(self, request: Request) -> bool:
        """Whether any server could take the request to be below the registry's URL."""
        return server_of(request) == server_of(self.base) and is_below(request, self._prefix)

    def route(self, request: Request) -> Route | None:
        """A request that it `holds`. None: it is no download of this ecosystem's."""
        if not self.is_own(request):
            message = f"the {self.entry.ecosystem} registry is approved only as {self.url}"
            same_port = request.port == self.base.port
            raise refuse(
                Reason.PROTOCOL_NOT_ALLOWED if same_port else Reason.PORT_NOT_ALLOWED, message
            )
        path = key_of(request.path)
        if is_download(request) and f"{path}/".startswith(self._prefix):
            return self.route_below(request, path[len(self._prefix) :])
        return None

    def route_nowhere(self, request: Request) -> Route:
        raise self.read_only(request)

    def is_own(self, request: Request) -> bool:
        return origin_of(request) == origin_of(self.base)

    def refusal(self, decision: Decision) -> Decision:
        if decision.rule == CEILING_RULE:
            return decision
        return replace(decision, rule=self.allowed.rule, source=self.allowed.source)

    def read_only(self, request: Request) -> Refused:
        return refuse(
            Reason.REGISTRY_READ_ONLY,
            f"the {self.entry.ecosystem} registry is for downloading packages only, "
            f"and {request.method} {request.path} is not such a download",
        )

    def route_file(self, request: Request, url: str, file: File) -> Route:
        uphold(self.rules.against_file(file) or self.rules.against_hash(file))
        route = self.file_route(self.allowed, url, request, file, self.rules)
        route.registry_url = self.url
        return self.prepared(route, lambda request, url: self.route_file(request, url, file))

    def prepared[Kind: Fetch](self, route: Kind, again: Again, *, leaves: bool = True) -> Kind:
        """Adds what its host is entitled to. With `leaves`, it may redirect to another host."""
        route.addresses = self.entry.addresses
        route.token_scheme = self.token_scheme
        route.chosen = self.entry.private and route.asked.host == self.base.host
        if self.is_own(route.asked):
            route.private = self.entry.private
            route.credential = self.entry.credential if self.base.tls else None
        elif self.entry.private:
            route.beside = self.base

        def remember(url: str) -> None:
            # A file store must not choose what the registry is asked for, with its credential.
            returns = url.startswith(origin_of(self.base) + "/")
            if self.is_own(route.asked) if returns else leaves:
                self._redirects[key_of(url)] = (url, again)
                self.redirected(route, url)

        route.on_redirect = remember
        return route

    def redirected(self, route: Fetch, url: str) -> None:  # noqa: B027
        """Told of each redirect that the client may follow."""


def uphold(objection: Objection | None) -> None:
    if objection:
        raise Refused(objection.decision())


def is_download(request: Request) -> bool:
    return request.method in ("GET", "HEAD") and not request.has_body and not request.websocket


def rules_naming_host(allowed: Decision) -> list[Rule]:
    """Of the `allow` rules that let a request through, those that are there for its host."""
    return [rule for rule in allowed.matched if rule.host != "*"] if allowed.allowed else []


def is_below(request: Request, folder: str) -> bool:
    """Under any reading, and in any case: some servers ignore it."""
    paths = (request.path, *readings(request.path))
    return any(f"{path}/".lower().startswith(folder.lower()) for path in paths)
