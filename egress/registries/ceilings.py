"""Which of a ceiling's `registries` bound an entry of the policy."""

from collections.abc import Iterator

from msgspec.structs import replace

from egress.policy.model import Ceiling, Policy, Registry
from egress.policy.normalise import request_for


def entries_for(ceiling: Ceiling, entry: Registry) -> list[Registry] | None:
    """None if the ceiling refuses that registry, and empty if it sets no bound on it.

    An entry with no `url` bounds every registry of its ecosystem that has no entry of its own.
    """
    if not ceiling.bounds("registries", entry.ecosystem):
        return []
    kin = ceiling.policy.by_ecosystem().get(entry.ecosystem, ())
    same = [each for each in kin if each.url and _key(each) == _key(entry)]
    unnamed = [each for each in kin if not each.url]
    scoped = [each for each in unnamed if set(each.scopes) & set(entry.scopes)]
    return same or scoped or [each for each in unnamed if not each.scopes] or None


def with_bounds(entry: Registry, ceilings: tuple[Ceiling, ...]) -> Registry:
    bounds = (
        _as_bound(each, ceiling)
        for ceiling in ceilings
        for each in entries_for(ceiling, entry) or ()
    )
    return replace(entry, ceilings=tuple(bounds))


def unlisted_registries(policy: Policy) -> Iterator[Registry]:
    """The ceilings' registries that the policy lacks, and could reach by a plain `allow` rule."""
    seen = {_key(entry) for entry in policy.registries if entry.url}
    for ceiling in policy.ceilings:
        for each in (*ceiling.policy.registries, *ceiling.usual_registries):
            if each.url and _key(each) not in seen:
                seen.add(_key(each))
                entry = Registry(
                    ecosystem=each.ecosystem,
                    url=each.url,
                    options=each.options,
                    source=ceiling.path,
                )
                yield with_bounds(entry, policy.ceilings)


def is_usual(entry: Registry, ceiling: Ceiling) -> bool:
    """Whether the ceiling's entry with no `url` would itself lead to that registry."""
    return _key(entry) in map(_key, ceiling.usual_registries)


def _as_bound(entry: Registry, ceiling: Ceiling) -> Registry:
    """A scope that has a registry of its own in the ceiling is taken from no other."""
    others = (each for each in ceiling.policy.registries if each is not entry)
    kin = (each for each in others if each.ecosystem == entry.ecosystem)
    claimed = tuple(
        (scope, each.url or "the one that is named for it") for each in kin for scope in each.scopes
    )
    return replace(entry, scopes_elsewhere=entry.scopes_elsewhere + claimed, source=ceiling.path)


def _key(entry: Registry) -> tuple[str, str]:
    return entry.ecosystem, request_for("GET", entry.url).url.rstrip("/") if entry.url else ""
