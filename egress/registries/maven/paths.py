"""What a path below a Maven repository's URL stands for."""

import re
from typing import NamedTuple

CHECKSUMS = ("md5", "sha1", "sha256", "sha512")
METADATA = "maven-metadata.xml"
SNAPSHOT = "-SNAPSHOT"
VERSION = re.compile(r"\w[\w.+~-]{0,127}", re.ASCII)

_GROUP = re.compile(r"[\w-]{1,100}(?:/[\w-]{1,100}){0,15}", re.ASCII)
_ARTIFACT = re.compile(r"\w[\w.+-]{0,199}", re.ASCII)
_ABOUT = re.compile(rf"(.+?)((?:\.asc|\.sigstore\.json)?(?:\.(?:{'|'.join(CHECKSUMS)}))?)")
_BUILD = r"-\d{8}\.\d{6}-\d{1,9}"
_ENDING = r"(?:-([\w.-]{1,100}?))?\.((?:tar\.)?[A-Za-z0-9]{1,20})"


class Artifact(NamedTuple):
    """One file of a version."""

    name: str
    version: str
    stem: str
    """Its path without classifier and extension. A snapshot's has the number of its build."""
    classifier: str
    extension: str
    suffix: str
    """For its checksum or its signature, what is added to its name."""

    @property
    def is_description(self) -> bool:
        return self.extension in ("pom", "module")


class Metadata(NamedTuple):
    """The list of an artifact's versions, of a snapshot's builds, or of a group's plugins."""

    name: str
    """A group's list looks like that of an artifact, except if the group is one word."""
    folder: str
    is_of_builds: bool
    suffix: str


def folder_of(name: str) -> str:
    group, _, artifact = name.partition(":")
    return f"{group.replace('.', '/')}/{artifact}"


def read_path(path: str) -> Artifact | Metadata | None:
    folder, _, last = path.rpartition("/")
    if len(path) > 1024 or not (about := _ABOUT.fullmatch(last)):
        return None
    file, suffix = about.groups()
    above, _, version = folder.rpartition("/")
    if file == METADATA:
        is_of_builds = version.endswith(SNAPSHOT) and bool(VERSION.fullmatch(version))
        name = _name_at(above if is_of_builds else folder)
        name = name or (folder if not above and _GROUP.fullmatch(folder) else None)
        return Metadata(name, folder, is_of_builds, suffix) if name else None
    if not (name := _name_at(above)) or not VERSION.fullmatch(version):
        return None
    # Not one expression: it would be compiled for each request.
    start = f"{name.partition(':')[2]}-{version.removesuffix(SNAPSHOT)}"
    ending = rf"({SNAPSHOT}|{_BUILD}){_ENDING}" if version.endswith(SNAPSHOT) else f"(){_ENDING}"
    if not file.startswith(start) or not (rest := re.fullmatch(ending, file[len(start) :], re.A)):
        return None
    return Artifact(name, version, f"{folder}/{start}{rest[1]}", rest[2] or "", rest[3], suffix)


def _name_at(folder: str) -> str | None:
    group, _, artifact = folder.rpartition("/")
    if _GROUP.fullmatch(group) and _ARTIFACT.fullmatch(artifact):
        return f"{group.replace('/', '.')}:{artifact}"
    return None
