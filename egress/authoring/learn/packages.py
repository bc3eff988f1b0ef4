"""Holds a learned registry to the packages that the run used."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from msgspec import structs

from egress.judge import Judge
from egress.policy.decision import Reason
from egress.policy.model import Ecosystem, Policy, Registry
from egress.policy.request import Request
from egress.registries.sections import naming_of

# Where a URL below the registry's names a package. A client also reads the index of some that it
# never downloads, such as those for other platforms, and fails if it may not.
_NAMED: dict[Ecosystem, str] = {
    "pypi": r"(?P<name>[^/]+)/?",
    "npm": r"(?P<name>(?:@[^/]+/)?(?!-/)[^/]+)(?:/.*)?",
    "apt": r"(?:.*/)?(?P<name>[^/_]+)_[^/]+\.u?deb",
    "cargo": r"(?:[12]|3/[^/]|[^/]{2}/[^/]{2})/(?P<name>[\w-]+)",
}
# The same for a file, wherever it is.
_FILE: dict[Ecosystem, str] = {
    "pypi": r".*/(?P<name>[^/-]+)-\d[^/]*\.whl",
    "cargo": r".*/(?P<name>[\w-]+?)(?:/\d[^/]*/download|-\d+\.\d+\.\d+[^/]*\.crate)",
}
_PLAIN_NAME = re.compile(r"[\w@][\w@./+-]{0,213}", re.ASCII)


def held_to_use(
    registry: Registry, answered: Collection[Request], downloaded: Collection[str]
) -> Registry:
    """`downloaded` are the names in its `package` records. A lock file is tighter, and stays."""
    if registry.lockfiles or registry.pins is not None:
        return registry
    naming = naming_of(registry.ecosystem)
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
    base = (registry.url or "").rstrip("/") + "/"
    for request in requests:
        url = structs.replace(request, query="").url
        found = url.startswith(base) and re.fullmatch(
            _NAMED[registry.ecosystem], unquote(url.removeprefix(base))
        )
        if not found and registry.ecosystem in _FILE:
            found = re.fullmatch(_FILE[registry.ecosystem], unquote(request.path))
        if found:
            yield found["name"]


def _refusals(registry: Registry, requests: Collection[Request]) -> int:
    judge = Judge(Policy(registries=(registry,)))
    its_own = (Reason.PACKAGE_NOT_ALLOWED, Reason.REGISTRY_READ_ONLY)
    return sum(judge.route(request).decision.reason in its_own for request in requests)
