"""Tells the keys that came with a project's source archive, which are samples and no secrets."""

import hashlib
import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from egress.audit.folder import runs_directory, writing_state
from egress.workspace.tree import read_text

_MARKS = ("PKG-INFO", "Cargo.toml.orig")
"""What Python's and Cargo's packaging add at the top of an archive."""
_NPM_TIME = 499_162_500 * 10**9
"""`npm pack` dates every file 26 October 1985."""


class Published:
    """The files that are as they came in a source archive."""

    def __init__(self, source: Path) -> None:
        self._packed_at: int | None = None
        self._listed: set[str] = set()
        for mark in _MARKS:
            with suppress(OSError):
                self._packed_at = (source / mark).lstat().st_mtime_ns
        if self._packed_at == 0:  # Flit dates only the file that it adds 1970.
            with suppress(OSError):
                self._packed_at = (source / "pyproject.toml").lstat().st_mtime_ns
        for place in ("*.egg-info", "src/*.egg-info") if self._packed_at is not None else ():
            for listing in source.glob(f"{place}/SOURCES.txt"):
                self._listed.update(read_text(listing).splitlines())

    def has(self, path: str, info: os.stat_result) -> bool:
        """Setuptools lists its files. The other tools give them all one time, in whole seconds."""
        if self._packed_at is None:
            return info.st_mtime_ns == _NPM_TIME
        if path in _MARKS:
            return True
        if self._listed:
            return path in self._listed and info.st_mtime_ns <= self._packed_at
        is_unpacked = info.st_mtime_ns % 10**9 == 0 and info.st_mtime + 60 < info.st_ctime
        return is_unpacked and info.st_mtime_ns == self._packed_at


class KnownSamples:
    """The sample tokens of a source archive, kept from one run on its folder to the next.

    An archive has no history. Once one of its files is edited, only this tells that a token in it
    came with the archive, and is not the user's own.
    """

    def __init__(self, source: Path) -> None:
        self._file = runs_directory().with_name("samples") / _digest(os.fsencode(source))
        self._earlier: set[str] = set()
        with suppress(OSError):
            self._earlier.update(self._file.read_text(errors="replace").split())

    def cover(self, tokens: Set[bytes]) -> bool:
        return bool(tokens) and set(map(_digest, tokens)) <= self._earlier

    def add(self, tokens: Set[bytes]) -> None:
        if new := set(map(_digest, tokens)) - self._earlier:
            with writing_state():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a") as file:
                    file.write("".join(f"\n{digest}" for digest in sorted(new)))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
