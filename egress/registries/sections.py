"""The sections of a policy. Each protocol's module is imported only when a policy needs it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING

from egress.policy.model import Policy, Registry
from egress.policy.request import Request
from egress.policy.route import Section
from egress.policy.rules import Rules
from egress.registries import ecosystem_of

if TYPE_CHECKING:
    from egress.registries.machines import ImageFiles


def sections_for(policy: Policy) -> tuple[Section, ...]:
    """In the order in which they are asked. A registry that has not been found is left out."""
    sections: list[Section] = []
    if policy.git:
        from egress.git.section import GitSection

        sections.append(GitSection(policy.git))
    entries = policy.registries
    if policy.ceilings:
        from egress.registries.ceilings import with_bounds

        entries = tuple(with_bounds(entry, policy.ceilings) for entry in entries)
    if entries and (section := registries_section(entries, Rules(policy.allow, ()), policy)):
        sections.append(section)
    return tuple(sections)


def registries_section(entries: Iterable[Registry], rules: Rules, policy: Policy) -> Section | None:
    """None if no entry has a URL."""
    registries = [
        ecosystem_of(entry.ecosystem).protocol()(entry, entry.url) for entry in entries if entry.url
    ]
    if not registries:
        return None
    from egress.registries.approved import ApprovedRegistries

    for registry in registries:
        registry.may_reach = _reach_of(policy)
    return ApprovedRegistries(registries, rules)


def _reach_of(policy: Policy) -> Callable[[Request], bool]:
    @cache
    def rules() -> list[tuple[Rules, bool]]:
        bounds = ((each.policy, each.sets("allow")) for each in policy.ceilings)
        return [(Rules(e.allow, e.deny), lists) for e, lists in ((policy, True), *bounds)]

    return lambda request: all(
        not each.denial(request) and (not lists or each.decide(request).allowed)
        for each, lists in rules()
    )


def client_mounts(policy: Policy) -> dict[str, str]:
    """Paths in the workload at which one of the clients' files must appear, with its name."""
    settings = [section.client_settings("") for section in sections_for(policy)]
    return {path: name for each in settings for path, name in each.mounts.items()}


def rewritten_files(policy: Policy, image: "ImageFiles") -> tuple[dict[str, bytes], list[str]]:
    """The image's files that must change for its clients to use the registries, and notices."""
    files: dict[str, bytes] = {}
    notices: list[str] = []
    for name in policy.by_ecosystem():
        changed, told = ecosystem_of(name).finder().rewritten_files(policy, image)
        files |= changed
        notices += told
    return files, notices
