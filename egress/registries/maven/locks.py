"""Gradle's lock and verification files, and the list of checksums that Maven can record."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from egress.registries.lockfiles import Locked, LockEntry, UnknownFormat, pin_of
from egress.registries.maven.paths import SNAPSHOT, Artifact, read_path
from egress.registries.maven.xml_files import parse_xml

_LOCKED = re.compile(r"([\w.-]+:[\w.+-]+):([\w.+~-]+)(?:=.*)?", re.ASCII)
_CHECKSUM = re.compile(r"([0-9a-fA-F]+)\s+\*?(\S+)")
_BY_LENGTH = {40: "sha1", 64: "sha256", 128: "sha512"}
_GUAVA = "com.google.guava:guava"
_OTHER_FLAVOUR = {"jre": "android", "android": "jre"}
"""Guava's .module file may lead Gradle to the other's jar, which gradle.lockfile does not show."""


def read_maven(text: str, path: Path) -> Iterator[LockEntry]:
    if text.lstrip().startswith("<"):
        yield from _verification(text)
        return
    is_known = "Gradle generated file" in text
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(("#", "empty=")):
            continue
        if match := _LOCKED.fullmatch(line):
            yield Locked(pin_of(match[1], match[2], ()))
            if match[1] == _GUAVA and (flavour := match[2].rpartition("-"))[2] in _OTHER_FLAVOUR:
                yield Locked(pin_of(_GUAVA, f"{flavour[0]}-{_OTHER_FLAVOUR[flavour[2]]}", ()))
        elif (match := _CHECKSUM.fullmatch(line)) and isinstance(
            at := read_path(match[2]), Artifact
        ):
            digest = f"{_BY_LENGTH.get(len(match[1]), 'sha256')}:{match[1]}"
            yield _locked(at.name, at.version, {match[2].rpartition("/")[2]: [digest]})
        elif is_known:
            raise ValueError(f"line {number} is not a locked version; write the file again")
        else:
            raise UnknownFormat
        is_known = True


def _verification(text: str) -> Iterator[LockEntry]:
    """A file that is trusted by its signature has no hash here."""
    root = parse_xml(re.sub(r"^\s*<\?xml[^>]*>", "", text))
    if root.tag != "verification-metadata":
        raise UnknownFormat
    components = root.findall("components/component")
    if not components or root.find("configuration/trusted-keys/trusted-key") is not None:
        raise ValueError(
            "it leaves out the versions that it trusts by their signatures, or lists none; write "
            "it with `gradle --write-verification-metadata sha256`, or use gradle.lockfile"
        )
    for component in components:
        files = {
            artifact.attrib["name"]: [
                f"{checksum.tag}:{each.attrib['value'].zfill(_DIGITS[checksum.tag])}"
                for checksum in artifact
                if checksum.tag in _DIGITS
                for each in (checksum, *checksum.findall("also-trust"))
            ]
            for artifact in component.findall("artifact")
        }
        about = component.attrib
        versions: dict[str, dict[str, list[str]]] = {about["version"]: {}}
        for file, hashes in files.items():
            versions.setdefault(_version_of(file, about["name"], about["version"]), {})[file] = (
                hashes
            )
        for version, own in versions.items():
            yield _locked(f"{about['group']}:{about['name']}", version, own)


def _version_of(file: str, artifact: str, version: str) -> str:
    """A .module file may lead to the jar of another version, which is then listed under its own."""
    other = re.fullmatch(r"-(\d[\w.+-]*)\.jar", file.removeprefix(artifact), re.ASCII)
    is_own = file.startswith(f"{artifact}-{version.removesuffix(SNAPSHOT)}")
    return other[1] if other and not is_own else version


_DIGITS = {name: length for length, name in _BY_LENGTH.items()}


def _locked(name: str, version: str, files: dict[str, list[str]]) -> Locked:
    pin = pin_of(name, version, [each for hashes in files.values() for each in hashes])
    hashed = tuple(file for file, hashes in files.items() if hashes)
    return Locked(replace(pin, files=hashed, unhashed=tuple(f for f in files if f not in hashed)))
