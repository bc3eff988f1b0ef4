"""package-lock.json and npm-shrinkwrap.json."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from egress.registries.lockfiles import (
    FROM_A_PATH,
    FROM_A_URL,
    FROM_GIT,
    Locked,
    LockEntry,
    Skipped,
    UnknownFormat,
    check_format,
    index_url,
    pin_of,
    text_of,
)
from egress.registries.npm.locks.entries import GIT, HTTP, hashes_in, registry_of

_Entry = dict[str, Any]
_MODULES = "node_modules/"
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")


def read_package_lock(text: str, path: Path) -> Iterator[LockEntry]:
    lock = json.loads(text)
    if "lockfileVersion" not in lock:
        raise UnknownFormat
    check_format("package-lock.json", lock["lockfileVersion"], 4)
    packages = lock["packages"] if "packages" in lock else dict(_flattened(lock, ""))
    wanted: dict[str, set[str]] = defaultdict(set)
    for entry in packages.values():
        for kind in _DEPENDENCIES:
            for name, specifier in entry.get(kind, {}).items():
                wanted[name].add(specifier)
    overrides = _override_urls(path.with_name("package.json"))
    for place, entry in packages.items():
        if _MODULES in place and not entry.get("link") and not _comes_inside(place, packages):
            installed_as = place.rpartition(_MODULES)[2]
            specifiers = wanted[installed_as] | overrides & {entry.get("resolved")}
            yield _read(entry.get("name") or installed_as, entry, specifiers)


def _override_urls(manifest: Path) -> set[str]:
    """The lock file does not record `overrides`, and such a URL may be shaped like a registry's."""
    try:
        overrides = json.loads(text_of(manifest)).get("overrides") if manifest.is_file() else None
    except (OSError, ValueError, AttributeError):
        return set()
    return set(_urls_in(overrides))


def _urls_in(overrides: object) -> Iterator[str]:
    if isinstance(overrides, dict):
        for each in overrides.values():
            yield from _urls_in(each)
    elif isinstance(overrides, str) and overrides.startswith(HTTP):
        yield overrides


def _flattened(parent: _Entry, above: str) -> Iterator[tuple[str, _Entry]]:
    """Format 1 nests its entries, and writes an alias as `npm:name@version`."""
    for name, entry in parent.get("dependencies", {}).items():
        place = f"{above}{_MODULES}{name}"
        flat = entry | {"inBundle": entry.get("bundled"), "dependencies": entry.get("requires", {})}
        if entry.get("version", "").startswith("npm:"):
            flat["name"], _, flat["version"] = entry["version"].removeprefix("npm:").rpartition("@")
        yield place, flat
        yield from _flattened(entry, f"{place}/")


def _comes_inside(place: str, packages: dict[str, _Entry]) -> bool:
    """In another package's tarball. What the project itself bundles is downloaded as usual."""
    entry = packages[place]
    if not entry.get("inBundle"):
        return False
    while _MODULES in (place := place.rpartition(f"/{_MODULES}")[0]):
        parent = packages.get(place, {})
        if not parent.get("inBundle") or not ("resolved" in entry or "integrity" in entry):
            return True
    return False


def _read(name: str, entry: _Entry, specifiers: set[str]) -> LockEntry:
    version, resolved = entry.get("version") or "", entry.get("resolved") or ""
    hashes = hashes_in(name, entry.get("integrity") or "")
    # Format 1 has the source in place of the version.
    source = version if ":" in version else resolved
    urls = {each for each in specifiers if each.startswith(HTTP)}
    if GIT.match(source):
        return Skipped(name, FROM_GIT)
    if source and not source.startswith(HTTP):
        return Skipped(name, FROM_A_PATH)
    if ":" in version or resolved in urls or (urls and (urls == specifiers or not resolved)):
        return Skipped(name, FROM_A_URL)
    if not version:
        return Skipped(name, "has no version")
    if registry := registry_of(resolved, name, version):
        return Locked(pin_of(name, version, hashes), registry)
    url = unquote(index_url(resolved) or "")
    # Some registries lay their files out oddly. An override's URL may look so, but its hash tells.
    names_it = name.rpartition("/")[2] in url and url.endswith(f"{version}.tgz")
    if not resolved or (names_it and hashes and specifiers and not urls):
        return Locked(pin_of(name, version, hashes))
    return Skipped(name, FROM_A_URL)
