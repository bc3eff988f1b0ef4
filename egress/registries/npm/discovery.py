"""What the host's npm adds to `registries.npm`: the registries of scopes, and the aliases."""

from collections.abc import Callable

from msgspec.structs import replace

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.hosts import pattern_covers
from egress.policy.model import Policy, Registry
from egress.policy.normalise import request_for
from egress.registries.client_settings import npm_scopes
from egress.registries.defaults import npm_default, yarn_default
from egress.registries.discovery import ImageFiles, without_login
from egress.registries.machines import HostMachine, ImageMachine, Machine

WithLogin = tuple[Registry, Secret | None]


def find_scopes(entry: Registry) -> list[WithLogin]:
    """For an entry with `scopes` and no `url`."""
    known = _host_scopes(entry, lambda scope: scope in entry.scopes)
    if missing := [scope for scope in entry.scopes if scope not in known]:
        raise EgressError(
            f"registries.npm ({entry.source}): npm on this machine has no registry for "
            f"{missing[0]}; add its `url`"
        )
    return _entries_for({scope: known[scope] for scope in entry.scopes}, entry)


def with_scopes(found: list[WithLogin], policy: Policy) -> list[WithLogin]:
    """A scope goes only to its own registry, which is added if the policy left the URL to us."""
    entries = [registry for registry, _ in found if registry.ecosystem == "npm"]
    named = {scope for registry in entries for scope in registry.scopes}
    scopes = _host_scopes(entries[0], lambda scope: scope not in named)
    open_ended = [r for r in policy.registries if r.ecosystem == "npm" and not (r.url or r.scopes)]
    urls = {_url(registry) for registry in entries}
    new = {scope: known for scope, known in scopes.items() if known[0] not in urls}
    added = _entries_for(new, replace(open_ended[0], credential=None)) if open_ended else []

    def leaving(registry: Registry) -> Registry:
        if registry.ecosystem != "npm":
            return registry
        elsewhere = dict(registry.scopes_elsewhere)
        for scope, (url, _) in scopes.items():
            if url != _url(registry) and not (added and scope in new):
                elsewhere.setdefault(scope, url)
        return replace(registry, scopes_elsewhere=tuple(elsewhere.items()))

    return [(leaving(registry), login) for registry, login in found] + added


def _host_scopes(
    entry: Registry, is_wanted: Callable[[str], bool]
) -> dict[str, tuple[str, Secret | None]]:
    scopes = {}
    for found in npm_scopes(HostMachine()):
        if not is_wanted(scope := (found.scope or "").lower()):
            continue
        try:
            url, in_url = without_login(entry, found.url)
        except EgressError:
            raise EgressError(
                f"registries.npm ({entry.source}): {scope}:registry in your npmrc is not an "
                "http:// or https:// URL that Egress can read; mend it, or add an entry with its "
                f'`url` and `scopes: ["{scope}"]`'
            ) from None
        scopes[scope] = (url, in_url or found.login)
    return scopes


def _entries_for(scopes: dict[str, tuple[str, Secret | None]], like: Registry) -> list[WithLogin]:
    like = replace(like, aliases=(), scopes_elsewhere=())
    return [
        (replace(like, url=url, scopes=tuple(s for s in scopes if scopes[s][0] == url)), login)
        for url, login in dict(scopes.values()).items()
    ]


def with_aliases(
    found: list[WithLogin], policy: Policy, image: ImageFiles | None
) -> list[WithLogin]:
    """Lock files name npm's or Yarn's default registry, and mean whichever one is in use."""
    general = [r for r, _ in found if r.ecosystem == "npm" and not r.scopes]
    if not general:
        return found
    machines: list[Machine] = [HostMachine(), *([ImageMachine(image)] if image else [])]
    npm = next(filter(None, map(npm_default, machines)), None)
    yarn = next(filter(None, map(yarn_default, machines)), None)
    chosen = next((registry for registry in general if _url(registry) == npm), general[0])
    if npm and _url(chosen) != npm and _is_named_by_a_rule(npm, policy):
        return found  # The policy opens the public registry beside its own.
    urls = {_url(registry) for registry, _ in found}
    aliases = [url for url in (*chosen.aliases, npm, yarn) if url and url not in urls]
    aliased = replace(chosen, aliases=tuple(dict.fromkeys(aliases)))
    return [(aliased if registry is chosen else registry, login) for registry, login in found]


def _is_named_by_a_rule(url: str, policy: Policy) -> bool:
    host = request_for("GET", url).host
    return any(rule.host != "*" and pattern_covers(rule.host, host) for rule in policy.allow)


def _url(registry: Registry) -> str:
    return request_for("GET", (registry.url or "").removeprefix("sparse+").rstrip("/") + "/").url
