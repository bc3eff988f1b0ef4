"""Filters an npm package document, which can be tens of megabytes long.

Publication times come after the versions that they are about, so versions wait, compressed.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from egress.registries import semver
from egress.registries.hashes import from_integrity
from egress.registries.links import filename_of, resolve
from egress.registries.npm.json_members import JsonMembers, Member
from egress.registries.package_rules import File, PackageRules
from egress.registries.routes import IndexFilter

_BLOCK_BYTES = 2**20
_MAX_HELD_BYTES = 48 * 2**20
_MAX_VERSIONS = 100_000
_SEPARATOR = "\0"
"""JSON has no bare control characters."""


class DocumentFilter(IndexFilter):
    def __init__(
        self,
        name: str,
        url: str,
        rules: PackageRules,
        learn: Callable[[File], None],
        learn_tag: Callable[[str, str, str], None],
    ) -> None:
        super().__init__(name)
        self._url = url
        self._rules = rules
        self._learn = learn
        self._learn_tag = learn_tag
        self._members = JsonMembers("versions")
        self._files: list[File] = []
        self._versions = _Shelf()
        self._others = _Shelf()
        self._times: dict[str, Any] = {}
        self._tags: dict[str, Any] = {}

    def feed(self, chunk: bytes) -> bytes:
        self._take(self._members.feed(chunk))
        return b""

    def finish(self) -> Iterable[bytes]:
        self._take(self._members.finish())
        passes = [self._passes(file) for file in self._files]
        kept = {file.version for file, passed in zip(self._files, passes, strict=True) if passed}
        hidden = {file.version for file in self._files} - kept
        tags = self._tags_left(kept, hidden)
        for tag, version in tags.items():
            self._learn_tag(self.name, tag, str(version))
        self.complete = True
        return self._document(passes, hidden, tags)

    def _take(self, members: Iterator[Member]) -> None:
        try:
            for member in members:
                if member.nested:
                    self._files.append(self._file(member.key, member.value))
                    self._versions.add(member.text)
                elif member.key == "time":
                    self._times = _mapping(member.value)
                elif member.key == "dist-tags":
                    self._tags = _mapping(member.value)
                else:
                    self._others.add(member.text)
        except ValueError as error:
            raise self.unreadable(error) from None
        held = self._versions.size + self._others.size
        if held > _MAX_HELD_BYTES or len(self._files) > _MAX_VERSIONS:
            raise self.unreadable("it is too large")

    def _file(self, version: str, manifest: object) -> File:
        dist = _mapping(_mapping(manifest).get("dist"))
        url = resolve(self._url, str(dist["tarball"])) or "" if "tarball" in dist else ""
        filename = filename_of(url)
        if not filename.endswith(".tgz"):
            filename = f"{self.name.rpartition('/')[2]}-{version}.tgz"
        return File(self.name, version, filename, url, _hashes(dist))

    def _passes(self, file: File) -> bool:
        published = self._times.get(file.version)
        if isinstance(published, str):
            file = replace(file, published=published)
        self._learn(file)
        if objection := self._rules.against_file(file):
            self.hide(file.version, objection)
        return objection is None

    def _document(
        self, passes: list[bool], hidden: set[str], tags: dict[str, Any]
    ) -> Iterator[bytes]:
        head: dict[str, Any] = {"dist-tags": tags}
        if self._times:
            head["time"] = {key: time for key, time in self._times.items() if key not in hidden}
        yield json.dumps(head).encode().removesuffix(b"}")
        for block in self._others.blocks():
            yield "".join(f",{text}" for text in block).encode()
        yield b',"versions":{'
        verdicts, comma = iter(passes), ""
        for block in self._versions.blocks():
            if texts := [text for text in block if next(verdicts)]:
                yield (comma + ",".join(texts)).encode()
                comma = ","
        yield b"}}"

    def _tags_left(self, kept: set[str], hidden: set[str]) -> dict[str, Any]:
        tags = {tag: version for tag, version in self._tags.items() if str(version) not in hidden}
        if "latest" in self._tags and "latest" not in tags and kept:
            former = _order(str(self._tags["latest"]))
            # A release before a pre-release, and then one that is not ahead of the former latest.
            tags["latest"] = max(
                kept,
                key=lambda version: (
                    not semver.is_prerelease(version),
                    _order(version) <= former,
                    _order(version),
                ),
            )
        return tags


class TagsFilter(DocumentFilter):
    """Gives only the tags, as they are in the filtered document."""

    def _document(
        self, passes: list[bool], hidden: set[str], tags: dict[str, Any]
    ) -> Iterator[bytes]:
        yield json.dumps(tags).encode()

    def notice(self) -> None:
        return None


class _Shelf:
    """Texts in their order, kept compressed."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._open: list[str] = []
        self._open_size = 0
        self.size = 0

    def add(self, text: str) -> None:
        self._open.append(text)
        self._open_size += len(text)
        if self._open_size >= _BLOCK_BYTES:
            self._blocks.append(zlib.compress(_SEPARATOR.join(self._open).encode(), 1))
            self.size += len(self._blocks[-1])
            self._open, self._open_size = [], 0

    def blocks(self) -> Iterator[list[str]]:
        for block in self._blocks:
            yield zlib.decompress(block).decode().split(_SEPARATOR)
        if self._open:
            yield self._open


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _order(version: str) -> semver.Key:
    try:
        return semver.sort_key(version)
    except ValueError:
        return (), ()


def _hashes(dist: dict[str, Any]) -> tuple[str, ...]:
    with suppress(ValueError):
        if hashes := from_integrity(str(dist.get("integrity") or "")):
            return hashes
    return (f"sha1:{str(dist['shasum']).lower()}",) if dist.get("shasum") else ()
