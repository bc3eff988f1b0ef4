"""Cargo.lock, and how `egress init` finds it."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from egress.registries.lockfiles import (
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
from egress.registries.project import Project


class CargoProject(Project):
    locks = ("Cargo.lock",)
    manifests = ("Cargo.toml",)
    needs_default_registry = True


def read_cargo(text: str, path: Path) -> Iterator[LockEntry]:
    if not TOML_LOCK.search(text):
        raise UnknownFormat
    lock = tomllib.loads(text)
    packages, metadata = lock.get("package"), lock.get("metadata", {})
    if not isinstance(packages, list) or "requires-python" in lock or "content-hash" in metadata:
        raise UnknownFormat
    check_format("Cargo.lock", lock.get("version", 1), 4)
    for package in packages:
        name, version, source = package["name"], package["version"], package.get("source", "")
        kind, _, url = source.partition("+")
        if kind in ("registry", "sparse"):
            digest = package.get("checksum") or metadata.get(
                f"checksum {name} {version} ({source})"
            )
            pin = pin_of(name, version, [f"sha256:{digest}"] if digest else [])
            # The default registry is always written as its git index, whatever replaces it.
            yield Locked(pin, index_url(url) if kind == "sparse" else None)
        elif source:
            yield Skipped(str(name), FROM_GIT)
