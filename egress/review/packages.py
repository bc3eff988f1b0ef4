"""The packages in a log: the files that were fetched, and which of them `--package` asks for."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from egress.errors import EgressError
from egress.records import PackageRecord, Record
from egress.registries import all_ecosystems

_REQUIREMENT = re.compile(r"(@?[\w*][\w*.+/-]*)\s*(?:\[[^\]]*\])?\s*@?\(?([^()]*)\)?")
_ONE_VERSION = re.compile(r"(?:==?)?\s*v?(\d[^\s,|]*)")
_PURL_PATH = re.compile(r"/*([^/]+)/(.+?)(?:@([^/]+))?")
_EPOCH = re.compile(r"(?:(\d+):)?(.*)", re.DOTALL)


class PackageFilter:
    """A name with a version or a range in any ecosystem's words, or a purl."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._ecosystem, name, versions = _parts(text.strip())
        self._name = _folded(name)
        one = _ONE_VERSION.fullmatch(versions)
        self._version = one[1] if one else None
        self._any_version = versions in ("", "*")
        self._ranges: dict[str, Callable[[str], bool] | None] = {}
        for ecosystem in () if self._any_version else all_ecosystems():
            with suppress(ValueError):
                requirement = f"name {f'=={one[1]}' if one else versions}"
                self._ranges[ecosystem.name] = ecosystem.naming.requirement(requirement).covers
        if not (self._any_version or one or self._ranges):
            raise _unreadable(text)

    def matches(self, record: Record) -> bool:
        return (
            isinstance(record, PackageRecord)
            and self._ecosystem in (None, record.ecosystem)
            and fnmatchcase(_folded(record.name), self._name)
            and (self._any_version or self._covers(record.ecosystem, record.version))
        )

    def _covers(self, ecosystem: str, version: str) -> bool:
        if self._version is not None:
            (epoch, bare), (wanted_epoch, wanted) = _split(version), _split(self._version)
            if epoch and wanted_epoch and epoch != wanted_epoch:
                return False
            if fnmatchcase(bare, wanted):
                return True
        if ecosystem not in self._ranges:
            if self._version is not None:
                return False
            raise EgressError(
                f"--package {self._text!r} names a package from {ecosystem!r}, which writes "
                "ranges in another way. Write it as that registry's clients do."
            )
        covers = self._ranges[ecosystem]
        try:
            return covers is None or covers(version)
        except ValueError:
            return self._version is None  # A version that cannot be read may be in any range.


def _parts(text: str) -> tuple[str | None, str, str]:
    """The ecosystem, if it is said, the name and the versions."""
    if text.lower().startswith("pkg:"):
        with suppress(ValueError):
            if purl := _PURL_PATH.fullmatch(urlsplit(text).path):
                kind, name, version = (unquote(part) for part in purl.groups(""))
                for ecosystem in all_ecosystems():
                    if package := ecosystem.package_in_purl(kind.lower(), name):
                        return ecosystem.name, package, version
                return kind.lower(), name, version
    elif requirement := _REQUIREMENT.fullmatch(text.partition(";")[0].rstrip()):
        return None, requirement[1], requirement[2].strip()
    raise _unreadable(text)


def _unreadable(text: str) -> EgressError:
    return EgressError(
        f"--package {text!r} is not a package. Write it like requests, 'requests<2.32', "
        "react@18.2.0 or pkg:pypi/requests@2.32.0."
    )


def _split(version: str) -> tuple[str, str]:
    """Debian's epoch, which a file's name leaves out, and the rest."""
    match = _EPOCH.fullmatch(version)
    assert match
    return match[1] or "", match[2]


def _folded(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


class PackageFile(NamedTuple):
    """A file that was fetched, however many requests it took."""

    ecosystem: str
    name: str
    version: str
    file: str
    sha256: str | None
    """None if only a part was fetched."""

    @classmethod
    def of(cls, record: PackageRecord) -> "PackageFile":
        return cls(record.ecosystem, record.name, record.version, record.file, record.sha256)


def distinct(downloads: Collection[PackageFile]) -> list[PackageFile]:
    """uv reads parts of a wheel before it fetches the whole, which then stands for them."""
    parts_of_a_whole = {each._replace(sha256=None) for each in downloads if each.sha256}
    return [each for each in downloads if each not in parts_of_a_whole]
