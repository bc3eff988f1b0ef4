"""What the readers of lock files give, and the checks that they share."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from egress.policy.model import Pin
from egress.registries.hashes import ALGORITHMS
from egress.text_files import marked_encoding

TOML_LOCK = re.compile(r"^\s*(\[\[?[\w.-]+\]\]?\s*$|(lock-)?version\s*=[^=])", re.MULTILINE)
_WORD = re.compile(r"[\w@/.+!~-]+", re.ASCII)


class Locked(Struct, frozen=True):
    pin: Pin
    index: str | None = None
    """As the lock file spells it. None: whichever the client is set to use."""
    needs_build: bool = False


class Skipped(Struct, frozen=True):
    """An entry that no registry serves. It pins nothing."""

    name: str
    why: str
    """Reads after the name."""
    folder: str | None = None


class ExtraIndex(Struct, frozen=True):
    """One more index in which the client looks for every package."""

    url: str


LockEntry = Locked | Skipped | ExtraIndex

FROM_GIT = "comes from git"
FROM_A_URL = "comes from a direct URL"
FROM_A_PATH = "comes from a file or a folder"


class UnknownFormat(ValueError):
    """The file is in none of the ecosystem's formats."""


def text_of(path: Path) -> str:
    data = path.read_bytes()
    # What matters in these files is ASCII; a comment may be in any code page.
    text = data.decode(marked_encoding(data) or "utf-8", errors="replace")
    if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ValueError(f"line {line} starts a merge conflict; resolve it")
    # Files joined with `cat` have a byte order mark in the middle.
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "")


def pin_of(name: str, version: str, hashes: Iterable[str], unhashed: Iterable[str] = ()) -> Pin:
    """With no SHA hash among `hashes`, only the version is pinned."""
    if not isinstance(name, str) or not isinstance(version, str):
        raise TypeError
    if not _WORD.fullmatch(name) or not _WORD.fullmatch(version):
        raise ValueError(f"{name!r} {version!r} is not a package's name and version")
    checked = []
    for entry in hashes:
        algorithm, _, digest = entry.lower().partition(":")
        if algorithm in ALGORITHMS:
            if not re.fullmatch(f"[0-9a-f]{{{2 * hashlib.new(algorithm).digest_size}}}", digest):
                raise ValueError(f"{name} {version} has a broken {algorithm} hash")
            checked.append(f"{algorithm}:{digest}")
    files = tuple(filter(_WORD.fullmatch, unhashed)) if checked else ()
    return Pin(name, version, tuple(dict.fromkeys(checked)), files)


def index_url(text: str | None) -> str | None:
    """Without its login. None if it is no HTTP URL."""
    match = re.fullmatch(r"(https?://)(?:[^/]*@)?([^?#\s]+)\S*", text or "")
    return match[1] + match[2] if match else None


def check_format(kind: str, version: object, newest: int) -> None:
    major = str(version).partition(".")[0]
    if not major.isdecimal() or int(major) > newest:
        raise ValueError(f"format {version} of {kind} is not one that this release of Egress reads")
