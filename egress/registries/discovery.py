"""Fills in the `url` of each registry that has none, from the host's clients or the image's."""

from collections.abc import Iterator

from msgspec.structs import replace

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Binding, Origin, Policy, Registry
from egress.registries import ecosystem_of
from egress.registries.machines import ImageFiles, ImageMachine, Machine


def find_registries(policy: Policy, image: ImageFiles | None) -> tuple[Policy, dict[str, Secret]]:
    """Also returns the logins that it came upon, each of which is now one of `credentials`."""
    registries: list[Registry] = []
    logins: dict[str, Secret] = {}
    for registry, login in _found(policy, ImageMachine(image) if image else None):
        if login and not registry.credential:
            name = f"EGRESS_{registry.ecosystem.upper()}_LOGIN"
            while name in logins or any(name == binding.name for binding in policy.credentials):
                name += "_"
            logins[name] = login
            registry = replace(registry, credential=name)
        registries.append(registry)
    bindings = [
        Binding(name=name, origin=Origin("env", name), source="the host's own configuration")
        for name in logins
    ]
    credentials = (*policy.credentials, *bindings)
    return replace(policy, registries=tuple(registries), credentials=credentials), logins


def _found(policy: Policy, image: Machine | None) -> Iterator[tuple[Registry, Secret | None]]:
    for name, entries in policy.by_ecosystem().items():
        finder = ecosystem_of(name).finder()
        found: list[tuple[Registry, Secret | None]] = []
        for entry in entries:
            if entry.url and entry.credential and entry.url.lower().startswith("http:"):
                raise EgressError(
                    f"registries.{name} ({entry.source}) has a credential, which is never sent "
                    "over plain HTTP; give its https:// URL"
                )
            found += [(entry, None)] if entry.url else finder.find(entry, image)
        yield from finder.complete(found, policy, image)
