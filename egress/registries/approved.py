"""All the entries of `registries` as one section, since several may share a host."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from egress.policy.decision import Decision, Reason, Refused
from egress.policy.refusals import allow_request
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route, Section
from egress.policy.rules import Rules
from egress.registries.links import key_of
from egress.registries.registry import PackageRegistry, is_download

_Claim = tuple[PackageRegistry, Callable[[], Route | None]]


class ApprovedRegistries(Section):
    def __init__(self, registries: Sequence[PackageRegistry], rules: Rules) -> None:
        # A client that takes one URL gets the first, which must not be a scope's.
        self._registries = sorted(registries, key=lambda registry: bool(registry.entry.scopes))
        self._innermost_first = sorted(registries, key=lambda entry: -len(entry.base.path))
        self._rules = rules
        for registry in registries:
            registry.meet([each for each in registries if type(each) is type(registry)])
        self._aliased = [registry for registry in registries if registry.aliases]

    def unaliased(self, request: Request) -> Request:
        for registry in self._aliased:
            meant = registry.unaliased(request)
            if meant and not any(each.holds(request) for each in self._registries):
                return meant
        return request

    def route(self, request: Request) -> Route | None:
        for claims in self._claims(request):
            if route := _settle(claims):
                return route
        return None

    def _claims(self, request: Request) -> Iterator[list[_Claim]]:
        """From the surest claims on a request to the weakest."""
        yield [(each, partial(each.route_given, request)) for each in self._registries]
        holder = next((entry for entry in self._innermost_first if entry.holds(request)), None)
        if holder:
            yield [(holder, partial(holder.route, request))]
        allowed = self._rules.decide(request)
        yield [
            (each, partial(each.route_elsewhere, request, allowed))
            for each in self._innermost_first
            if not each.holds(request)
        ]
        if holder:
            yield [(holder, partial(holder.route_nowhere, request))]

    def advised(self, request: Request, refusal: Decision) -> Decision:
        """Allowing all of a host that serves packages would get round every rule about them."""
        offers_host = refusal.reason == Reason.HOST_NOT_ALLOWED and "allow:" in (refusal.fix or "")
        for registry in self._registries if offers_host and is_download(request) else ():
            if registry.file_at(key_of(request.path)):
                section = f"registries.{registry.entry.ecosystem}"
                message = f"{refusal.message} The file is not one that {section} lists."
                return replace(refusal, message=message, fix=allow_request(request, ["GET"]))
        return refusal

    def origins(self) -> Iterable[Request]:
        return [
            url
            for registry in self._registries
            for url in (registry.base, *registry.aliases, *registry.other_origins())
        ]

    def client_settings(self, folder: str) -> ClientSettings:
        """Of an ecosystem's several entries, a client that takes one URL gets the first."""
        merged = ClientSettings()
        for registry in self._registries:
            settings = registry.client_settings(folder)
            for name, value in settings.env.items():
                merged.env.setdefault(name, value)
            for name, content in settings.files.items():
                merged.files.setdefault(name, content)
            merged.mounts.update(settings.mounts)
        return merged


def _settle(claims: list[_Claim]) -> Route | None:
    """Two indexes may share a file host, so what one refuses may still be the other's."""
    refusal: tuple[str, Route] | None = None
    for registry, claim in claims:
        ecosystem = registry.entry.ecosystem
        if refusal and refusal[0] != ecosystem:
            continue
        try:
            if (route := claim()) is not None:
                route.registry = registry.entry
                return route
        except Refused as refused:
            route = Route(registry.refusal(refused.decision))
            route.registry = registry.entry
            refusal = refusal or (ecosystem, route)
    return refusal[1] if refusal else None
