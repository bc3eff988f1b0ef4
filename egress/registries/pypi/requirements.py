"""pip's requirements files, which are lock files when they have `==` and `--hash`."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from egress.registries.lock_entries import (
    FROM_A_PATH,
    FROM_A_URL,
    FROM_GIT,
    ExtraIndex,
    Locked,
    LockEntry,
    Skipped,
    index_url,
    pin_of,
    text_of,
)

_FORMATS = "requirements with hashes, uv.lock, poetry.lock or pylock.toml"
_ADVICE = "write the file with `pip-compile --generate-hashes` or `uv export`, or use `packages`"
_HASH_OPTION = re.compile(r"\s--hash[=\s]\s*(\S+)")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_PATH = re.compile(r"[.~$]|[^\s;]*[/\\]|[^\s;=<>]+\.(whl|zip|tgz|tar(\.\w+)?)(\[.*\])?($|[\s;])")


class _Line(Locked, frozen=True):
    where: str = ""


class _MainIndex(ExtraIndex, frozen=True):
    pass


def read_requirements(text: str, path: Path) -> Iterator[LockEntry]:
    entries = list(_entries(text, path, (path.resolve(),), ""))
    lines = [entry for entry in entries if isinstance(entry, _Line)]
    # With no hash at all it may list only direct dependencies, and would refuse all the others.
    if lines and not any(line.pin.hashes for line in lines):
        raise ValueError(f"{lines[0].where}{lines[0].pin.name} has no --hash; {_ADVICE}")
    indexes = [entry for entry in entries if isinstance(entry, ExtraIndex)]
    alone = all(isinstance(index, _MainIndex) for index in indexes)
    only = indexes[-1].url if indexes and alone else None
    for entry in entries:
        if isinstance(entry, _Line):
            yield Locked(entry.pin, only)
        elif not (only and isinstance(entry, ExtraIndex)):
            yield entry


def _entries(text: str, path: Path, reading: tuple[Path, ...], above: str) -> Iterator[LockEntry]:
    for number, line in _logical_lines(text):
        where = f"line {number} of {path.name}: " if above else f"line {number}: "
        try:
            if option := _OPTION.fullmatch(line):
                value = option[2].strip("\"'")
                yield from _option(option[1], value, path, reading, above + where)
            elif skipped := _not_from_an_index(re.split(r"\s--|\s*;\s", line)[0]):
                yield skipped
            else:
                yield replace(_requirement(line), where=above + where)
        except ValueError as error:
            raise ValueError(f"{where}{error}") from None


def _option(
    name: str, value: str, path: Path, reading: tuple[Path, ...], where: str
) -> Iterator[LockEntry]:
    if name in ("-r", "--requirement") and "://" not in value:
        other = path.parent / value
        if other.resolve() in reading:
            raise ValueError(f"{other.name} includes itself")
        yield from _entries(text_of(other), other, (*reading, other.resolve()), where)
    elif name == "--hash":
        raise ValueError("a hash with no requirement; end the line before it with \\")
    elif name in ("-e", "--editable"):
        yield _not_from_an_index(value) or Skipped(value, FROM_A_PATH, value)
    elif name in ("-r", "--requirement", "-c", "--constraint", "-f", "--find-links"):
        yield Skipped(f"{name} {_public(value)}", "is not followed")
    elif name in ("-i", "--index-url") and (url := index_url(value)):
        yield _MainIndex(url)
    elif name == "--extra-index-url" and (url := index_url(value)):
        yield ExtraIndex(url)


def _not_from_an_index(text: str) -> Skipped | None:
    named = re.fullmatch(r"([\w.-]+)\s*(?:\[[^\]]*\])?\s*@\s*(.+)", text)
    place = named[2] if named else text
    name = named[1] if named else _public(text)
    if re.match(r"(git|hg|svn|bzr)\+", place):
        return Skipped(name, FROM_GIT)
    if re.match(r"(?!file:)[\w+]+://", place):
        return Skipped(name, FROM_A_URL)
    if named or place.startswith("file:") or _PATH.match(place):
        return Skipped(name, FROM_A_PATH, place.partition("[")[0])
    return None


def _public(url: str) -> str:
    """Without a login or a query, either of which may be a secret."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    start, pending = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        start = start if pending else number
        pending += " " + line.removesuffix("\\")
        if not line.endswith("\\"):
            if pending.strip():
                yield start, pending.strip()
            pending = ""


def _requirement(line: str) -> _Line:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(re.split(r"\s--", line)[0])
    except InvalidRequirement:
        raise ValueError(f"not a requirement; a lock file is {_FORMATS}") from None
    exact = [
        entry.version
        for entry in requirement.specifier
        if entry.operator in ("==", "===") and "*" not in entry.version
    ]
    if len(exact) != 1:
        raise ValueError(f"{requirement.name} is not pinned with ==; {_ADVICE}")
    hashes = [each.strip("\"'") for each in _HASH_OPTION.findall(line)]
    return _Line(pin_of(requirement.name, exact[0], hashes))
