"""yarn.lock: the format of Yarn 1, and the YAML of later releases."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qs

from egress.registries.lockfiles import FROM_GIT, LockEntry, Skipped
from egress.registries.npm.locks.entries import (
    GIT,
    from_elsewhere,
    from_registry,
    hashes_in,
    name_and_source,
)
from egress.registries.yaml_data import yaml_documents

_FIELD = re.compile(r'([ \t]++)"?([^\s":]++)"?(?::|[ \t]++(?:"(.*)"|([^"]++)))[ \t]*+')
_ON_GITHUB = re.compile(r"[\w.-]+/[\w.-]+(#.*)?")
_SHA1 = re.compile(r"[0-9a-f]{40}")


def read_yarn(text: str) -> Iterator[LockEntry]:
    """Its `checksum` is of the zip that Yarn makes, which no registry serves: it pins no hash."""
    for key, entry in yaml_documents(text)[0].items():
        if key == "__metadata":
            continue
        name, source = name_and_source(entry["resolution"])
        if source.startswith("npm:"):
            version, _, settings = source.removeprefix("npm:").partition("::")
            yield from_registry(name, version, (), parse_qs(settings).get("__archiveUrl", [""])[0])
        # What a patch is applied to has an entry of its own.
        elif not source.startswith(("workspace:", "patch:")):
            yield from_elsewhere(name, source)


def read_yarn_1(text: str) -> Iterator[LockEntry]:
    for wanted, fields in _blocks(text):
        yield _read([name_and_source(each.strip(' "')) for each in wanted.split(",")], fields)


def _blocks(text: str) -> list[tuple[str, dict[str, str]]]:
    """Each entry's first line, and the fields that are directly below it."""
    blocks: list[tuple[str, dict[str, str]]] = []
    indent = None
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not line[0].isspace() and line.rstrip().endswith(":"):
            blocks.append((line.rstrip()[:-1], {}))
            indent = None
        elif blocks and (field := _FIELD.fullmatch(line)):
            if field[1] == (indent := indent or field[1]):
                blocks[-1][1][field[2]] = field[3] or (field[4] or "").strip()
        else:
            raise ValueError(f"line {number} is not as Yarn writes it; run `yarn install`")
    return blocks


def _read(wanted: list[tuple[str, str]], fields: dict[str, str]) -> LockEntry:
    named = [name_and_source(s[4:]) if s.startswith("npm:") else (n, s) for n, s in wanted]
    name, source = next((each for each in named if not _is_a_place(each[1])), named[0])
    url, _, fragment = fields.get("resolved", "").partition("#")
    if _ON_GITHUB.fullmatch(source) or GIT.match(fields.get("resolved", "")):
        return Skipped(name, FROM_GIT)
    if _is_a_place(source):
        return from_elsewhere(name, source)
    hashes = hashes_in(name, fields.get("integrity", "")) or _sha1(fragment)
    return from_registry(name, fields["version"], hashes, url)


def _is_a_place(source: str) -> bool:
    """As against a range or a tag, which a registry serves."""
    return ":" in source or "/" in source


def _sha1(fragment: str) -> tuple[str, ...]:
    return (f"sha1:{fragment}",) if _SHA1.fullmatch(fragment) else ()
