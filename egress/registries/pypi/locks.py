"""Python's lock files: uv.lock, poetry.lock and pylock.toml, or else a requirements file."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from egress.registries.hashes import ALGORITHMS, algorithms_of
from egress.registries.lock_entries import (
    FROM_A_PATH,
    FROM_A_URL,
    FROM_GIT,
    TOML_LOCK,
    Locked,
    LockEntry,
    Skipped,
    UnknownFormat,
    check_format,
    index_url,
    pin_of,
)
from egress.registries.pypi.requirements import read_requirements

_Table = dict[str, Any]
_ELSEWHERE = {"git": FROM_GIT, "vcs": FROM_GIT, "url": FROM_A_URL, "archive": FROM_A_URL}


def read_python(text: str, path: Path) -> Iterator[LockEntry]:
    if text.lstrip().startswith("{"):
        raise UnknownFormat
    if not TOML_LOCK.search(text):
        return read_requirements(text, path)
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
