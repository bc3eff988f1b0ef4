"""Python's names for projects (PEP 503), versions (PEP 440) and files."""

import re
from collections.abc import Callable
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from egress.registries.naming import Naming, Requirement

NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,126}[A-Za-z0-9])?"
VERSION = r"[0-9][A-Za-z0-9.!+_-]{0,63}"

_ARCHIVE = r"\.(?i:tar\.gz|tar\.bz2|tar\.xz|zip)"
_BUILT = re.compile(r"([A-Za-z0-9][\w.]{0,127})-([0-9][\w.!+]{0,63})-.+\.(?i:whl|egg)", re.ASCII)
_SOURCE = re.compile(rf"({NAME})-({VERSION}){_ARCHIVE}")
_REQUIREMENT = re.compile(r"([A-Za-z0-9*][A-Za-z0-9._*-]*)\s*(?:\[[^\]]*\])?\s*\(?([^()]*)\)?")


normal_name: Callable[[str], str] = lru_cache(maxsize=1024)(canonicalize_name)


@lru_cache(maxsize=4096)
def normal_version(version: str) -> str:
    """Equal versions give equal text: 1.0 and 1.0.0 are one."""
    try:
        return canonicalize_version(version)
    except ValueError:  # A number with more digits than Python reads.
        return version


@lru_cache(maxsize=4096)
def version_order(version: str) -> tuple[Version, ...]:
    """One that cannot be read is older than all others."""
    try:
        return (Version(version),)
    except ValueError:
        return ()


def parse_requirement(text: str) -> Requirement:
    problem = f"{text!r} is not a package with an optional range, such as 'urllib3>=2,<3'"
    match = _REQUIREMENT.fullmatch(text.strip())
    if match is None:
        raise ValueError(problem)
    try:
        versions = SpecifierSet(match[2])
    except InvalidSpecifier:
        raise ValueError(problem) from None

    def covers(version: str) -> bool:
        return versions.contains(Version(version), prereleases=True)

    return Requirement(text, normal_name(match[1]), covers if len(versions) else None)


def parse_filename(filename: str) -> tuple[str, str] | None:
    """The normalised project and the version, of a wheel or a source archive."""
    match = _BUILT.fullmatch(filename) or _SOURCE.fullmatch(filename)
    return (normal_name(match[1]), match[2]) if match else None


def release_of(filename: str, project: str) -> tuple[str, str]:
    """The project and version of a file on `project`'s page, which may list another's too."""
    found = parse_filename(filename)
    if found and (found[0] == project or _BUILT.fullmatch(filename)):
        return found
    # An old archive's version may have dashes in it.
    start, rest = filename[: len(project) + 1], filename[len(project) + 1 :]
    if normal_name(start) == f"{project}-" and re.match(r"v?\d", rest):
        return project, re.sub(rf"{_ARCHIVE}$", "", rest)
    return found or (project, "")


def _order(version: str) -> Version:
    """An advisory about 2.1.0 is about its builds too, such as 2.1.0+cpu."""
    return Version(version.partition("+")[0])


def _is_prerelease(version: str) -> bool:
    return any(each.is_prerelease for each in version_order(version))


NAMING = Naming(
    normal_name,
    normal_version,
    parse_requirement,
    order=_order,
    is_prerelease=_is_prerelease,
    without_local=lambda version: version.partition("+")[0],  # ==2.1.0 matches 2.1.0+cpu
)
