"""npm's names for packages, and the paths of their tarballs."""

import re
from typing import NamedTuple

from egress.registries import semver
from egress.registries.naming import Naming, Requirement

_PART = r"[A-Za-z0-9-][\w.~-]{0,127}"
SCOPE = r"@[\w~-][\w.~-]{0,127}"
NAME = rf"(?:{SCOPE}/(?:_|\.(?=\w))?)?{_PART}"

_NAME = re.compile(NAME, re.ASCII)
_PATTERN = r"(?:@[\w.~*-]+/)?[\w.*-]+"
_TARBALLS = (
    # Artifactory and GitLab repeat the scope before the file's name.
    re.compile(
        rf"(?:^|/)(?P<name>(?:@[^/]+/)?(?P<base>[^/]+))/-/(?:@[^/]+/)?"
        rf"(?P=base)-(?P<version>{semver.VERSION})\.tgz$"
    ),
    # GitHub Packages ends it with the file's hash.
    re.compile(
        rf"(?:^|/)download/(?P<name>@[^/]+/[^/]+)/(?P<version>{semver.VERSION})/[0-9a-f]{{1,128}}$"
    ),
)


class Tarball(NamedTuple):
    name: str
    version: str
    start: int
    """Where the registry's own part of the path ends."""


def tarball_at(path: str) -> Tarball | None:
    if not (path.endswith(".tgz") or "download/@" in path):
        return None
    for shape in _TARBALLS:
        if (match := shape.search(path)) and _NAME.fullmatch(match["name"]):
            return Tarball(match["name"], match["version"], match.start())
    return None


def _requirement(text: str) -> Requirement:
    return semver.parse_requirement(text, _PATTERN, "=", "'react@^19' or '@acme/*'")


# Case matters: the registry has old packages whose names differ in nothing else.
NAMING = Naming(
    str, semver.without_build, _requirement, "{}@{}", semver.order, semver.is_prerelease
)
