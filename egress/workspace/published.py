"""Files that are as they came in a source archive. The keys in them are samples, and no secrets."""

import os
from contextlib import suppress
from pathlib import Path

from egress.workspace.tree import CHUNK, open_file

_MARKS = ("PKG-INFO", "Cargo.toml.orig")
"""What Python's and Cargo's packaging add at the top of an archive."""
_NPM_TIME = 499_162_500 * 10**9
"""`npm pack` dates every file 26 October 1985."""


class Published:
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
                with suppress(OSError), open_file(listing) as file:
                    self._listed.update(os.fsdecode(file.read(CHUNK)).splitlines())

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
