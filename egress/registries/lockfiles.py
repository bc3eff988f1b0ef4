"""Lock files, read into the versions and hashes that they pin.

A format is told by its content, since users rename these files. Entries that no registry serves
(git, a folder, a direct URL) pin nothing.
"""

import hashlib
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from egress.errors import EgressError
from egress.policy.model import Pin
from egress.registries import ecosystem_of
from egress.registries.hashes import ALGORITHMS
from egress.text_files import decode_text

TOML_LOCK = re.compile(r"^\s*(\[\[?[\w.-]+\]\]?\s*$|(lock-)?version\s*=[^=])", re.MULTILINE)
_WORD = re.compile(r"[\w@/.+!~:-]+", re.ASCII)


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
LockReader = Callable[[str, Path], Iterator[LockEntry]]
"""Gets a lock file's text and path. Raises ValueError with the cause, or UnknownFormat."""

FROM_GIT = "comes from git"
FROM_A_URL = "comes from a direct URL"
FROM_A_PATH = "comes from a file or a folder"


class Lock(Struct, frozen=True):
    locked: tuple[Locked, ...]
    skipped: tuple[Skipped, ...]
    extra_indexes: tuple[str, ...]

    def pins_for(self, url: str | None, others: Collection[str | None]) -> list[Pin]:
        """For the entry at `url`. `others` are the URLs of the other entries with this lock file.

        A package goes to the entry of its own index, and failing that to those that stand for none.
        """
        indexes = {_bare(each.index) for each in self.locked if each.index}
        claimed = indexes & set(map(_bare, others))
        if _bare(url) in indexes and not indexes.issuperset(map(_bare, others)):
            return [each.pin for each in self.locked if _bare(each.index) == _bare(url)]
        return [each.pin for each in self.locked if _bare(each.index) not in claimed]


class UnknownFormat(ValueError):
    """The file is in none of the ecosystem's formats."""


def read_lock(ecosystem: str, path: Path) -> Lock:
    """Raises ValueError with the cause alone."""
    kind = ecosystem_of(ecosystem)
    read: LockReader | None = kind.part(kind.lock_reader_at)
    if not read:
        raise ValueError(f"{ecosystem} has no lock file; list `packages` instead")
    try:
        if not (text := text_of(path)).strip():
            raise ValueError("the lock file is empty")
        entries = list(dict.fromkeys(read(text, path)))
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}"
    except UnknownFormat:
        cause = f"not a lock file that Egress knows for {ecosystem}; use {kind.lock_formats}"
    except KeyError as error:
        cause = f"an entry has no {error}; write the lock file again with its own tool"
    except (TypeError, AttributeError, IndexError, RecursionError):
        cause = "an entry has the wrong shape; write the lock file again with its own tool"
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        cause = f"the lock file is broken: {error}"
    else:
        return Lock(
            tuple(entry for entry in entries if isinstance(entry, Locked)),
            tuple(entry for entry in entries if isinstance(entry, Skipped)),
            tuple(entry.url for entry in entries if isinstance(entry, ExtraIndex)),
        )
    raise ValueError(cause)


def text_of(path: Path) -> str:
    try:
        text = decode_text(path.read_bytes(), path.name, only_ascii_matters=True)
    except EgressError:
        raise ValueError("it is not a text file") from None
    if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ValueError(f"line {line} starts a merge conflict; resolve it")
    return text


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


def _bare(url: str | None) -> str:
    return (url or "").removeprefix("sparse+").rstrip("/")
