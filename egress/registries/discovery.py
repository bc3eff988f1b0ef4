"""Fills in the `url` of each registry that has none, from the host's clients or the image's."""

from collections.abc import Mapping
from typing import Protocol
from urllib.parse import unquote_to_bytes, urlsplit, urlunsplit

from msgspec.structs import replace

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Binding, Origin, Policy, Registry
from egress.policy.normalise import request_for


class ImageFiles(Protocol):
    @property
    def env(self) -> Mapping[str, str]: ...

    def read(self, path: str) -> dict[str, bytes]:
        """The file, or the files below a folder; {} if there is none."""


def find_registries(policy: Policy, image: ImageFiles | None) -> tuple[Policy, dict[str, Secret]]:
    """Also returns the logins that it came upon, each of which is now one of `credentials`."""
    found: list[tuple[Registry, Secret | None]] = []
    for entry in policy.registries:
        if entry.url and entry.credential and entry.url.lower().startswith("http:"):
            raise EgressError(
                f"{_where(entry)} has a credential, which is never sent over plain HTTP; "
                "give its https:// URL"
            )
        found += [(entry, None)] if entry.url else _find(entry, image)
    ecosystems = {entry.ecosystem for entry in policy.registries}
    if "npm" in ecosystems:
        from egress.registries.npm.discovery import with_aliases, with_scopes

        found = with_aliases(with_scopes(found, policy), policy, image)
    if "pypi" in ecosystems:
        from egress.registries.pypi.uv import with_final_slash

        found = [(with_final_slash(registry, policy), login) for registry, login in found]
    registries: list[Registry] = []
    logins: dict[str, Secret] = {}
    for registry, login in found:
        if login and not registry.credential:
            name = _free_name(registry, {b.name for b in policy.credentials} | set(logins))
            logins[name] = login
            registry = replace(registry, credential=name)
        registries.append(registry)
    bindings = [
        Binding(name=name, origin=Origin("env", name), source="the host's own configuration")
        for name in logins
    ]
    credentials = (*policy.credentials, *bindings)
    return replace(policy, registries=tuple(registries), credentials=credentials), logins


def _find(entry: Registry, image: ImageFiles | None) -> list[tuple[Registry, Secret | None]]:
    from egress.registries.client_settings import FINDERS, Found
    from egress.registries.machines import HostMachine, ImageMachine, Machine

    def find(machine: Machine) -> list[Found]:
        try:
            return FINDERS[entry.ecosystem](machine)
        except (AttributeError, TypeError, ValueError, OSError):
            raise EgressError(
                f"{_where(entry)}: the {entry.ecosystem} client's settings are not in a form that "
                "Egress can read; add the registry's `url`"
            ) from None

    if entry.scopes:
        from egress.registries.npm.discovery import find_scopes

        return find_scopes(entry)
    on_host = find(HostMachine())
    if entry.ecosystem == "apt" and image is not None:
        shared = {_server(found.url) for found in on_host}
    elif on_host:
        cleaned = [(*without_login(entry, found.url), found.login) for found in on_host]
        return [(replace(entry, url=url), in_url or login) for url, in_url, login in cleaned]
    else:
        shared = set()
    urls = (
        [without_login(entry, found.url)[0] for found in find(ImageMachine(image))] if image else []
    )
    if not urls:
        places = "this machine or in the image" if image else "this machine"
        raise EgressError(
            f"{_where(entry)}: no {entry.ecosystem} client on {places} says which registry it "
            "uses; add its `url`"
        )
    # An image is not trusted: it could name any server, to be sent a credential or let in.
    return [
        (replace(entry, url=url, private=_server(url) in shared, credential=None), None)
        for url in dict.fromkeys(urls)
    ]


def without_login(entry: Registry, url: str) -> tuple[str, Secret | None]:
    """The URL without its login, and the login. No error quotes it: it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        login, _, authority = parts.netloc.rpartition("@")
        bare = urlunsplit((parts.scheme, authority, parts.path.rstrip("/") + "/", "", ""))
        if (
            parts.scheme not in ("http", "https")
            or "@" in parts.path + parts.query + parts.fragment
        ):
            raise ValueError
        bare = request_for("GET", bare).url
    except ValueError:
        raise EgressError(
            f"{_where(entry)}: the registry that the {entry.ecosystem} client is set to use is not "
            "an http:// or https:// URL that Egress can read; add its `url`"
        ) from None
    if not login:
        return bare, None
    return bare, Secret(unquote_to_bytes(login if ":" in login else f"{login}:"))


def _server(url: str) -> str | None:
    """With its port: the host's use of a mirror does not vouch for that machine's other ports."""
    from egress.registries.links import resolve, server_at

    absolute = resolve(url, url)
    return server_at(absolute) if absolute else None


def _free_name(registry: Registry, taken: set[str]) -> str:
    name = f"EGRESS_{registry.ecosystem.upper()}_LOGIN"
    while name in taken:
        name += "_"
    return name


def _where(entry: Registry) -> str:
    return f"registries.{entry.ecosystem}" + (f" ({entry.source})" if entry.source else "")
