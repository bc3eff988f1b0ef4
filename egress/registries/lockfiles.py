"""Lock files, read into the versions and hashes that they pin.

A format is told by its content, since users rename these files. Entries that no registry serves
(git, a folder, a direct URL) pin nothing.
"""

import json
import tomllib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from msgspec import Struct

from egress.errors import EgressError
from egress.policy.model import Pin
from egress.registries.cargo.locks import read_cargo
from egress.registries.lock_entries import (
    ExtraIndex,
    Locked,
    LockEntry,
    Skipped,
    UnknownFormat,
    text_of,
)
from egress.registries.npm.locks import read_npm
from egress.registries.pypi import requirements
from egress.registries.pypi.locks import read_python

_READERS: dict[str, tuple[Callable[[str, Path], Iterator[LockEntry]], str]] = {
    "pypi": (read_python, requirements.FORMATS),
    "npm": (read_npm, "package-lock.json or npm-shrinkwrap.json"),
    "cargo": (read_cargo, "Cargo.lock"),
}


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


def read_lock(ecosystem: str, path: Path) -> Lock:
    try:
        return read_lock_or_say_why(ecosystem, path)
    except ValueError as error:
        raise EgressError(f"{path}: {error}") from None


def read_lock_or_say_why(ecosystem: str, path: Path) -> Lock:
    """Raises ValueError with the cause alone."""
    if ecosystem not in _READERS:
        raise ValueError(f"{ecosystem} has no lock file; list `packages` instead")
    read, formats = _READERS[ecosystem]
    try:
        if not (text := text_of(path)).strip():
            raise ValueError("the lock file is empty")
        entries = list(dict.fromkeys(read(text, path)))
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}"
    except UnknownFormat:
        cause = f"not a lock file that Egress knows for {ecosystem}; use {formats}"
    except KeyError as error:
        cause = f"an entry has no {error}; write the lock file again with its own tool"
    except (TypeError, AttributeError, RecursionError):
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


def read_lockfile(ecosystem: str, path: Path) -> tuple[Pin, ...]:
    return tuple(dict.fromkeys(each.pin for each in read_lock(ecosystem, path).locked))


def _bare(url: str | None) -> str:
    return (url or "").removeprefix("sparse+").rstrip("/")
