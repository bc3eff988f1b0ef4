"""Python's lock files: those of uv, Poetry and Pipenv, pylock.toml, and hashed requirements."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from egress.registries.hashes import ALGORITHMS, algorithms_of
from egress.registries.lockfiles import (
    FROM_A_PATH,
    FROM_A_URL,
    FROM_GIT,
    TOML_LOCK,
    ExtraIndex,
    Locked,
    LockEntry,
    Skipped,
    UnknownFormat,
    check_format,
    index_url,
    pin_of,
    text_of,
)
from egress.registries.pypi import PyPI

_Table = dict[str, Any]
_ELSEWHERE = {"git": FROM_GIT, "vcs": FROM_GIT, "url": FROM_A_URL, "archive": FROM_A_URL}
_ADVICE = "write the file with `pip-compile --generate-hashes` or `uv export`, or use `packages`"
_HASH_OPTION = re.compile(r"\s--hash[=\s]\s*(\S+)")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_PATH = re.compile(r"[.~$]|[^\s;]*[/\\]|[^\s;=<>]+\.(whl|zip|tgz|tar(\.\w+)?)(\[.*\])?($|[\s;])")


def read_python(text: str, path: Path) -> Iterator[LockEntry]:
    if text.lstrip().startswith("{"):
        return _pipenv(json.loads(text))
    if not TOML_LOCK.search(text):
        return _requirements(text, path)
    lock = tomllib.loads(text)
    if "lock-version" in lock:
        return _pylock(lock)
    if "content-hash" in lock.get("metadata", {}):
        return _poetry(lock)
    if "version" in lock and "requires-python" in lock:
        return _uv(lock)
    raise UnknownFormat


def _uv(lock: _Table) -> Iterator[LockEntry]:
    check_format("uv.lock", lock["version"], 1)
    for package in lock.get("package", ()):
        source = package["source"]
        if index := index_url(source.get("registry")):
            yield _locked(package["name"], package["version"], _files_of(package), index)
        else:
            folder = source.get("editable") or source.get("directory") or source.get("virtual")
            yield _skipped(package["name"], source, folder)


def _pylock(lock: _Table) -> Iterator[LockEntry]:
    from egress.registries.pypi.names import parse_filename

    check_format("pylock.toml", lock["lock-version"], 1)
    for package in lock.get("packages", ()):
        if files := _files_of(package):
            # PEP 751 makes the version optional, and a file's name has it too.
            named = parse_filename(_name_of(files[0]))
            version = named[1] if named and "version" not in package else package["version"]
            yield _locked(package["name"], version, files, index_url(package.get("index")))
        else:
            yield _skipped(package["name"], package, package.get("directory", {}).get("path"))


def _poetry(lock: _Table) -> Iterator[LockEntry]:
    check_format("poetry.lock", lock["metadata"].get("lock-version", 1), 2)
    files_by_name = lock["metadata"].get("files", {})  # Where Poetry kept them before 1.3.
    for package in lock.get("package", ()):
        name, source = package["name"], package.get("source", {})
        if (kind := source.get("type", "legacy")) == "legacy":
            files = package.get("files") or files_by_name.get(name, [])
            yield _locked(name, package["version"], files, index_url(source.get("url")))
        else:
            yield _skipped(name, {kind: None}, source.get("url") if kind == "directory" else None)


def _pipenv(lock: _Table) -> Iterator[LockEntry]:
    """Every key but `_meta` is a category, such as `default` or `develop`."""
    if "_meta" not in lock:
        raise UnknownFormat
    meta = lock.pop("_meta")
    check_format("Pipfile.lock", meta.get("pipfile-spec", 6), 6)
    urls = {each.get("name"): index_url(each["url"]) for each in meta.get("sources", ())}
    first = next(iter(urls.values()), None)
    for name, package in (item for category in lock.values() for item in category.items()):
        place = package.get("file") or package.get("path")
        if package.keys() & {"git", "hg", "svn", "bzr"}:
            yield Skipped(name, FROM_GIT)
        elif place:
            yield Skipped(name, FROM_A_URL) if index_url(place) else _skipped(name, {}, place)
        elif (version := package.get("version", "")).startswith("=="):
            pin = pin_of(name.partition("[")[0], version.lstrip("="), package.get("hashes", ()))
            yield Locked(pin, urls.get(package.get("index"), first))
        else:
            yield Skipped(name, "has no version")


def _files_of(package: _Table) -> list[_Table]:
    return [*package.get("wheels", ()), *([package["sdist"]] if "sdist" in package else ())]


def _name_of(file: _Table) -> str:
    place = next((file[key] for key in ("name", "file", "url", "path") if file.get(key)), "")
    return unquote(place.partition("?")[0].partition("#")[0].rpartition("/")[2])


def _hashes_of(file: _Table) -> tuple[str, ...]:
    named = [f"{algorithm}:{digest}" for algorithm, digest in file.get("hashes", {}).items()]
    return tuple(each.lower() for each in (*named, file.get("hash", "")))


def _locked(name: str, version: str, files: list[_Table], index: str | None) -> Locked:
    hashes = [each for file in files for each in _hashes_of(file)]
    unhashed = [_name_of(f) for f in files if algorithms_of(_hashes_of(f)).isdisjoint(ALGORITHMS)]
    needs_build = bool(files) and not any(_name_of(file).endswith(".whl") for file in files)
    return Locked(pin_of(name, version, hashes, unhashed), index, needs_build)


def _skipped(name: str, source: _Table, folder: object) -> Skipped:
    why = next((why for key, why in _ELSEWHERE.items() if key in source), FROM_A_PATH)
    return Skipped(str(name), why, folder if isinstance(folder, str) else None)


class _Line(Locked, frozen=True):
    where: str = ""


class _MainIndex(ExtraIndex, frozen=True):
    pass


def _requirements(text: str, path: Path) -> Iterator[LockEntry]:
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
        raise ValueError(f"not a requirement; a lock file is {PyPI.lock_formats}") from None
    exact = [
        entry.version
        for entry in requirement.specifier
        if entry.operator in ("==", "===") and "*" not in entry.version
    ]
    if len(exact) != 1:
        raise ValueError(f"{requirement.name} is not pinned with ==; {_ADVICE}")
    hashes = [each.strip("\"'") for each in _HASH_OPTION.findall(line)]
    return _Line(pin_of(requirement.name, exact[0], hashes))
