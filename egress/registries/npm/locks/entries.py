"""What the formats share: where an entry comes from, and its hashes."""

import re
from urllib.parse import unquote

from egress.registries import semver
from egress.registries.hashes import from_integrity
from egress.registries.lockfiles import (
    FROM_A_PATH,
    FROM_A_URL,
    FROM_GIT,
    Locked,
    LockEntry,
    Skipped,
    index_url,
    pin_of,
)
from egress.registries.npm.names import tarball_at

HTTP = ("http://", "https://")
GIT = re.compile(r"git[+:@]|(github|gitlab|bitbucket|gist):|ssh:|[^#]*\.git#")
VERSION = re.compile(semver.VERSION)


def name_and_source(text: str) -> tuple[str, str]:
    """Of `name@source`, in which both may have an @."""
    name, _, source = text[1:].partition("@")
    return text[:1] + name, source


def hashes_in(name: str, integrity: str) -> tuple[str, ...]:
    try:
        return from_integrity(integrity)
    except ValueError:
        raise ValueError(f"{name} has a broken `integrity`") from None


def from_elsewhere(name: str, source: str) -> Skipped:
    if GIT.match(source):
        return Skipped(name, FROM_GIT)
    return Skipped(name, FROM_A_URL if source.startswith(HTTP) else FROM_A_PATH)


def registry_of(url: str, name: str, version: str) -> str | None:
    """None unless the URL is that release's file, as a registry usually lays it out."""
    url = unquote(index_url(url) or "")
    tarball = tarball_at(url)
    if tarball and (tarball.name, tarball.version) == (name, version):
        return url[: tarball.start].rstrip("/") + "/"
    return None


def from_registry(name: str, version: str, hashes: tuple[str, ...], url: str = "") -> LockEntry:
    return Locked(pin_of(name, version, hashes), registry_of(url, name, version))
