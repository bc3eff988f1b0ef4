"""pnpm-lock.yaml, in the formats 5, 6 and 9."""

import re
from collections.abc import Iterator
from typing import Any

from egress.registries.lockfiles import FROM_A_PATH, FROM_GIT, LockEntry, Skipped, check_format
from egress.registries.npm.locks.entries import (
    VERSION,
    from_elsewhere,
    from_registry,
    hashes_in,
    name_and_source,
)
from egress.registries.yaml_data import yaml_documents

_FORMAT_5 = re.compile(r"(?P<host>[^/]*)/(?P<name>(?:@[^/]+/)?[^/]+)/(?P<version>\d[^/_]*)(_.*)?")
_FORMAT_6 = re.compile(r"(?P<host>[^/]*)/(?P<name>(?:@[^/]+/)?[^/@]+)@(?P<version>\d[^(]*)(\(.*)?")


def read_pnpm(text: str) -> Iterator[LockEntry]:
    """A first document, if there are two, locks pnpm itself and its configuration's packages."""
    for lock in filter(None, yaml_documents(text)):
        check_format("pnpm-lock.yaml", lock["lockfileVersion"], 9)
        major = int(lock["lockfileVersion"].partition(".")[0])
        for key, entry in (lock.get("packages") or {}).items():
            yield _read(*_release(key, major), entry)


def _release(key: str, major: int) -> tuple[str, str]:
    """The name, and the version or else the source. A key may end with the entry's peers."""
    if major > 6:
        return name_and_source(key.partition("(")[0])
    match = (_FORMAT_6 if major == 6 else _FORMAT_5).fullmatch(key)
    return (match["name"], match["version"]) if match else (key, "")


def _read(name: str, version: str, entry: dict[str, Any]) -> LockEntry:
    name, resolution = entry.get("name", name), entry["resolution"]
    tarball = resolution.get("tarball", "")
    if kind := resolution.get("type"):
        return Skipped(name, FROM_GIT if kind == "git" else FROM_A_PATH)
    if not VERSION.fullmatch(version) or tarball.startswith("file:"):
        return from_elsewhere(name, tarball or version)
    return from_registry(name, version, hashes_in(name, resolution.get("integrity", "")), tarball)
