"""A learned policy's `registries` and `git`: those that the run used, held to what it needed."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from msgspec import structs

from egress.authoring.learn.git import recognised_repositories, used_repositories
from egress.authoring.learn.observed import Endpoint, Observed
from egress.authoring.learn.pull_requests import needs_a_rule, with_pull_requests
from egress.authoring.recorded import is_lfs_transfer
from egress.judge import Judge
from egress.policy.decision import Reason
from egress.policy.model import Policy, Registry
from egress.policy.request import Request
from egress.registries import all_ecosystems, ecosystem_of

_PLAIN_NAME = re.compile(r"[\w@][\w@./+:~-]{0,213}", re.ASCII)


def sections_for(observed: Observed, policy: Policy, included: Policy) -> Policy:
    """The entries that the run used or could have used, with no more rights than it needed."""
    given = {structs.replace(entry, source="") for entry in included.git}
    git = [structs.replace(entry, source="") for entry in policy.git]
    own = [entry for entry in git if entry not in given]
    used = Policy(
        registries=tuple(
            r for r in policy.registries if f"registries.{r.ecosystem}" in observed.registries
        ),
        git=(*(entry for entry in git if entry in given), *used_repositories(observed, own)),
    )
    answered = [request for visits in observed.endpoints.values() for request in visits.answered]
    answered.sort(key=lambda request: request.url)
    sections = _with_recognised(observed, answered, used, policy)
    keyed = (e if e in given else with_pull_requests(e, answered) for e in sections.git)
    sections = structs.replace(sections, git=tuple(keyed))
    registries = (_held_to_use(registry, observed, answered) for registry in sections.registries)
    return structs.replace(sections, registries=tuple(registries))


def _with_recognised(
    observed: Observed, answered: list[Request], sections: Policy, policy: Policy
) -> Policy:
    """Adds each entry that fits: one that would refuse something that the run did is left out."""
    requests = [request for request in observed.requests() if not is_lfs_transfer(request)]
    candidates = [Policy(registries=(registry,)) for registry in _registries(answered, observed)]
    repositories = list(recognised_repositories(answered, observed, policy))
    for host in dict.fromkeys(entry.url.split("/")[2] for entry in repositories):
        candidates.append(Policy(git=tuple(e for e in repositories if e.url.split("/")[2] == host)))
    for more in candidates:
        wider = Policy(
            registries=sections.registries + more.registries, git=sections.git + more.git
        )
        judge = Judge(structs.replace(wider, allow=observed.rules_for_all()))
        if all(judge.route(request).decision.allowed for request in requests):
            sections = wider
    return sections


def uncovered(requests: Iterable[Request], sections: Policy, urls: set[str]) -> set[Request]:
    """Those that still need an `allow` rule. `urls` are all that the run fetched."""
    judge = Judge(sections)

    def is_covered(request: Request) -> bool:
        if is_lfs_transfer(request):
            return any(entry.url.split("/")[2] == request.authority for entry in sections.git)
        route = judge.route(request)
        # A file elsewhere passes only if an index lists it, and the run will have read that index.
        index = route.lookup
        listed = index is None or index.url in urls or Endpoint.of(index) == Endpoint.of(request)
        return route.decision.allowed and listed and not needs_a_rule(route)

    return {request for request in requests if not is_covered(request)}


def _registries(answered: list[Request], observed: Observed) -> Iterator[Registry]:
    for ecosystem in all_ecosystems():
        if not any(re.fullmatch(ecosystem.file_path, request.path) for request in answered):
            continue
        bases = dict.fromkeys(
            structs.replace(request, path=match[1])
            for request in answered
            if request.method == "GET"
            and (match := re.fullmatch(ecosystem.registry_path, request.path))
        )
        for base in bases:
            if base.host not in observed.tainted_hosts and re.fullmatch(r"[\w/.+~-]+", base.path):
                private = observed.endpoints[Endpoint.of(base)].private
                yield Registry(ecosystem=ecosystem.name, url=base.url, private=private)


def _held_to_use(registry: Registry, observed: Observed, answered: list[Request]) -> Registry:
    """With only the packages that the run used. A lock file is tighter, and stays."""
    if registry.lockfiles or registry.pins is not None:
        return registry
    base = (registry.url or "").rstrip("/")
    downloaded = [
        name
        for url, name in observed.packages.get(registry.ecosystem, ())
        if url is None or url.rstrip("/") == base
    ]
    if (by_entry := observed.registries.get(f"registries.{registry.ecosystem}")) is not None:
        # Files on other hosts may be another entry's, and `package` records tell of them anyway.
        answered = [request for request in by_entry if request.url.startswith(base)]
    naming = ecosystem_of(registry.ecosystem).naming
    used = set()
    for name in filter(_PLAIN_NAME.fullmatch, {*downloaded, *_names_in(registry, answered)}):
        with suppress(ValueError):
            used.add(naming.requirement(name).name)
    # An entry that also bounds the version is tighter than the bare name.
    bounds = [each for each in map(naming.requirement, registry.packages or ()) if each.covers]
    packages = set()
    for name in used:
        packages |= {each.text for each in bounds if fnmatchcase(name, each.name)} or {name}
    held = structs.replace(registry, packages=tuple(sorted(packages)))
    return held if _refusals(held, answered) <= _refusals(registry, answered) else registry


def _names_in(registry: Registry, requests: Collection[Request]) -> Iterator[str]:
    """A client also reads the index of packages that it never downloads, and must be able to."""
    base, ecosystem = (registry.url or "").rstrip("/") + "/", ecosystem_of(registry.ecosystem)
    for request in requests:
        url = structs.replace(request, query="").url
        below = unquote(url.removeprefix(base)) if url.startswith(base) else None
        if name := ecosystem.package_in(below, unquote(request.path)):
            yield name


def _refusals(registry: Registry, requests: Collection[Request]) -> int:
    judge = Judge(Policy(registries=(registry,)))
    its_own = (Reason.PACKAGE_NOT_ALLOWED, Reason.REGISTRY_READ_ONLY)
    return sum(judge.route(request).decision.reason in its_own for request in requests)
