"""Tells the files of an unpacked source archive, whose keys are samples, from the user's own."""

import hashlib
import os
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from egress.audit.folder import runs_directory, writing_state
from egress.workspace.changes import Change
from egress.workspace.tree import folded, read_text, state_at
from egress.workspace.work_tree import WorkTree

_MARKS = ("PKG-INFO", "Cargo.toml.orig")
"""What Python's and Cargo's packaging add at the top of an archive."""
_LISTING = "SOURCES.txt"
_NPM_TIME = 499_162_500 * 10**9
"""`npm pack` dates every file 26 October 1985."""


class _Digests:
    """A set that lasts from one run to the next. Only the hashes of its members are stored."""

    def __init__(self, name: str) -> None:
        self._file = runs_directory().with_name("samples") / name
        self._earlier: set[str] = set()
        with suppress(OSError):
            self._earlier.update(self._file.read_text(errors="replace").split())

    def cover(self, members: Set[bytes]) -> bool:
        return bool(members) and set(map(_digest, members)) <= self._earlier

    def add(self, members: Set[bytes]) -> None:
        if new := set(map(_digest, members)) - self._earlier:
            with writing_state():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a") as file:
                    file.write("".join(f"\n{digest}" for digest in sorted(new)))


def known_samples(source: Path) -> _Digests:
    """The sample tokens and files that earlier runs found in this folder's archive.

    An archive has no history. Once one of its files is edited, only this tells that a token in it
    came with the archive, and is not the user's own.
    """
    return _Digests(_digest(os.fsencode(source)))


def distrust_marks(steps: Iterable[Change]) -> None:
    """Called before they are applied. It goes by content, which outlasts a move or a copy."""
    names = {folded(name) for name in (*_MARKS, _LISTING)}
    marks = (c.after for c in steps if folded(c.path.rpartition("/")[2]) in names)
    _Digests("applied").add({state.sha256.encode() for state in marks if state})


class Published:
    """The files that are as they came in the archive. Nothing that a workload wrote has a say."""

    def __init__(self, source: Path) -> None:
        self._source, self._applied = source, _Digests("applied")
        self._known = known_samples(source)
        self._marks = {name: at for name in _MARKS if (at := self._date(name)) is not None}
        self._packed_at = [None, *self._marks.values()][-1]
        if self._packed_at == 0:  # Flit dates only the file that it adds 1970.
            with suppress(OSError):
                self._packed_at = (source / "pyproject.toml").lstat().st_mtime_ns
        self._listed = self._listed_by_setuptools() if "PKG-INFO" in self._marks else set()

    def has(self, path: str, info: os.stat_result) -> bool:
        """It is remembered, since a build in the sandbox may replace the archive's listing."""
        file = {os.fsencode(f"\0{path}\0{info.st_size}\0{info.st_mtime_ns}")}
        if self._is_as_packed(path, info):
            self._known.add(file)
            return True
        return self._known.cover(file)

    def _is_as_packed(self, path: str, info: os.stat_result) -> bool:
        """Setuptools lists its files. The other tools give them all one time, in whole seconds."""
        if self._packed_at is None:
            return info.st_mtime_ns == _NPM_TIME
        if path in self._marks:
            return True
        if self._listed:
            return path in self._listed and info.st_mtime_ns <= self._marks["PKG-INFO"]
        is_unpacked = info.st_mtime_ns % 10**9 == 0 and info.st_mtime + 60 < info.st_ctime
        return is_unpacked and info.st_mtime_ns == self._packed_at

    def _date(self, path: str) -> int | None:
        """None unless it is a file, reached by no link, that `apply` did not write."""
        with suppress(OSError):
            state = state_at(self._source, path)
            if state and state.kind == "file" and not self._applied.cover({state.sha256.encode()}):
                return (self._source / path).lstat().st_mtime_ns
        return None

    def _listed_by_setuptools(self) -> set[str]:
        """What git tracks may have come from a workload's commits."""
        places = (f"{folder}*.egg-info/{_LISTING}" for folder in ("", "src/"))
        found = (str(at.relative_to(self._source)) for p in places for at in self._source.glob(p))
        listings = [path for path in found if self._date(path) is not None]
        if not listings or WorkTree(self._source, "").tracked & {"PKG-INFO", *listings}:
            return set()
        return {line for path in listings for line in read_text(self._source / path).splitlines()}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
