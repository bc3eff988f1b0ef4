"""Holds a learned registry to the packages that the run used."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from msgspec import structs

from egress.judge import Judge
from egress.policy.decision import Reason
from egress.policy.model import Policy, Registry
from egress.policy.request import Request
from egress.registries import ecosystem_of

_PLAIN_NAME = re.compile(r"[\w@][\w@./+-]{0,213}", re.ASCII)


def held_to_use(
    registry: Registry, answered: Collection[Request], downloaded: Collection[str]
) -> Registry:
    """`downloaded` are the names in its `package` records. A lock file is tighter, and stays."""
    if registry.lockfiles or registry.pins is not None:
        return registry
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
    return held if _refusals(held, answered) == _refusals(registry, answered) else registry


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
