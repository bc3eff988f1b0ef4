"""What a run folder keeps of a workspace: how it began, and what the run changed."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Protocol

import msgspec
from msgspec import Meta, Struct

from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.in_container.mirror_wire import MAX_DEPTH

VERSION = 1
STAGE = ".egress-applying"
"""The folder in the user's tree in which `apply` works."""
SPECIAL = "it is a socket, a pipe or a device"
TOO_DEEP = f"it is over {MAX_DEPTH} folders deep"
TOO_LARGE = "the changes are larger than the disk limit"
UNREADABLE = "it cannot be read"
WHOLE = "."
"""Stands among the skipped paths for changes that were lost before anyone saw them."""
NOT_PULLED = "; it did not leave the sandbox"
"""Ends the reason for skipping a path that a mirrored copy does not hold either."""
BESIDE = ".host"
"""Ends the name of the user's version of a file, where it is put beside the workload's."""
IN_GIT = "Egress never writes in .git"
ENVIRONMENT = "a virtual environment, which is applied only if --only names it"

Stamp = tuple[int, int, int]
SETTLED_SECONDS = 60
"""A file that is mapped into memory can change for about half of this and keep its stamp."""
HOST_ONLY = "/not-in-the-sandbox"
"""In the copy, this comes before the target of a virtual environment's link into root's home."""


class FileState(Struct, frozen=True, omit_defaults=True):
    kind: Literal["file", "folder", "link", "special"]
    mode: Annotated[int, Meta(ge=0, le=0o777)] = 0
    size: int = 0
    sha256: str = ""
    target: str = ""


def is_folder(*states: FileState | None) -> bool:
    return all(state and state.kind == "folder" for state in states)


class Change(Struct, frozen=True, omit_defaults=True):
    path: str
    before: FileState | None
    after: FileState | None
    warning: str | None = None
    """Why it would run on the host later, or otherwise deserves a look."""
    withheld: str | None = None
    """Why `apply` leaves it out."""
    ignored: str | None = None
    """If git ignores it: the topmost ignored folder that holds it, or else its own path."""

    @property
    def action(self) -> str:
        return "added" if not self.before else "modified" if self.after else "deleted"


class Bundle(Struct, frozen=True):
    repository: str
    """Its path in the workspace; empty for the workspace itself."""
    file: str
    refs: tuple[str, ...]
    commits: int
    known: bool = True
    """False for a repository that the workload made."""
    lfs: str = ""
    """The folder beside `file` whose `lfs` has the new objects of Git LFS, if there are any."""
    sha256: str = ""
    """Of `file`, once a run's changes are collected."""


class Changes(Struct, frozen=True, kw_only=True):
    v: int = VERSION
    source: str
    changes: tuple[Change, ...] = ()
    """In the order of their paths, so that a folder comes before what it holds."""
    bundles: tuple[Bundle, ...] = ()
    skipped: tuple[tuple[str, str], ...] = ()
    """What could not be brought back, and why."""
    discarded: int = 0
    """How many ignored files and folders `ignored: skip` left behind."""

    def work_left_behind(self) -> list[tuple[str, str]]:
        return [(path, why) for path, why in self.skipped if why != SPECIAL]

    def kept_in_copy(self) -> set[str]:
        left = self.work_left_behind()
        return {path for path, why in left if path != WHOLE and not why.endswith(NOT_PULLED)}

    def work_not_applied(self) -> list[str]:
        """The edits that `apply` leaves out. Git's settings and environments are no edits."""
        withheld = [c.path for c in self.changes if c.withheld not in (None, IN_GIT, ENVIRONMENT)]
        return [*withheld, *(path for path, _ in self.work_left_behind())]


def counts(changes: Iterable[Change]) -> str:
    """Such as `2 added, 1 deleted`. Folders count only when nothing else changed."""
    changes = list(changes)
    shown = [c for c in changes if any(s and s.kind != "folder" for s in (c.before, c.after))]
    actions = [change.action for change in shown or changes]
    kinds = ("added", "modified", "deleted")
    return ", ".join(f"{actions.count(kind):,} {kind}" for kind in kinds if kind in actions)


class Home(Protocol):
    """A run folder, or a named sandbox."""

    @property
    def path(self) -> Path: ...


class Store:
    """The workspace's part of its home. Only `copy` is ever visible to the workload."""

    def __init__(self, folder: Home) -> None:
        self.path = folder.path.absolute() / "workspace"
        self.copy = self.path / "copy"
        self.baseline = self.path / "baseline.json"
        self.changes = self.path / "changes.json"
        self.contents = self.path / "contents"
        """Each file's content before and after, named by its SHA-256."""
        self.settings = self.path / "settings.json"
        self.seen = self.path / "seen.json"
        self.set_aside = self.path / "set-aside"
        """The workload's files that a later start of a named sandbox may not show it."""
        self.mirror = self.path / "mirror"
        """Only where the workload works in a folder on the engine's side, and not in `copy`."""

    def is_unfinished(self) -> bool:
        """Whether it is being copied, worked in or collected, or was when its run died."""
        there = os.path.exists  # Unlike pathlib's, it takes another user's folder for absent.
        return there(self.baseline) or (there(self.path) and not there(self.changes))


def write_json(path: Path, value: object) -> None:
    # Not msgspec's encoder: a name that is not UTF-8 holds surrogates, which only json escapes.
    draft = path.with_suffix(".draft")
    with draft.open("w") as file:
        file.write(json.dumps(msgspec.to_builtins(value)))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read_changes(folder: RunFolder) -> Changes:
    store = Store(folder)
    if store.is_unfinished():
        raise EgressError(
            "This run's changes have not been collected. Wait for it to end; "
            "if it was killed, `egress clean` collects them."
        )
    if not store.changes.exists():
        raise EgressError(
            f"The run in {folder.path} had no workspace, or ended while that was being copied. "
            "Give `egress run` one with --workspace."
        )
    return load_changes(store.changes)


def load_changes(path: Path) -> Changes:
    try:
        changes = msgspec.convert(json.loads(path.read_bytes()), Changes)
        if changes.v > VERSION:
            raise EgressError(f"{path} is from a newer Egress. Upgrade to read it.")
        _check(changes)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise EgressError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    return changes


def _check(changes: Changes) -> None:
    """A run folder is handed around, so its paths are not taken on trust."""
    paths = [change.path for change in changes.changes]
    if paths != sorted(set(paths)) or not Path(changes.source).is_absolute():
        raise ValueError("its paths are out of order")
    stored = [name for each in changes.bundles for name in (each.file, each.lfs or each.file)]
    for path in (*paths, *stored):
        if "\0" in path or {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"{path!r} is not a path in the workspace")
    for change in changes.changes:
        for state in filter(None, (change.before, change.after)):
            hashed = state.kind != "file" or re.fullmatch("[0-9a-f]{64}", state.sha256)
            if not hashed or state.kind == "special" or "\0" in state.target:
                raise ValueError(f"{change.path!r} is not a file, a folder or a link")


class IgnoreRules(Struct):
    """What git ignores in one work tree."""

    above: str
    """The way from the repository's top down to the workspace, if that is only a part of it."""
    excludes: str
    """The user's global rules, then those of `info/exclude`."""
    files: dict[str, str]
    """The text of each `.gitignore`, by its path from the repository's top."""


class Baseline(Struct, kw_only=True):
    """The copy as it was before the workload started. Kept until the changes are collected.

    While the copy is in use, it moves for each path that is applied or brought in.
    """

    source: str
    disk: int
    states: dict[str, FileState] = {}
    stamps: dict[str, Stamp] = {}
    """A file that still has its stamp is unchanged, and need not be read."""
    source_stamps: dict[str, Stamp] = {}
    """For a named sandbox: the stamps of the user's own files, as they were copied."""
    left_out: list[str] = []
    guarded: dict[str, str] = {}
    """Folded paths that the host obeys later, each with the reason."""
    tips: dict[str, list[str]] = {}
    """For each git directory, the objects that its refs pointed to."""
    host_branches: dict[str, dict[str, str]] = {}
    """For each git directory, the user's branches as `sync` last brought them in."""
    users_head: str = ""
    """The user's HEAD at the last `apply` or `sync`."""
    tracked: list[str] = []
    ignore_rules: dict[str, IgnoreRules] = {}
    """For each work tree, by its path and a slash. The workspace's own is under the empty one."""
    skips_ignored: bool = False
    keep: tuple[str, ...] = ()


def stamp(info: os.stat_result) -> Stamp:
    # The workload can set the time of modification, but not that of the last change.
    return info.st_ino, info.st_size, info.st_ctime_ns


def read_baseline(store: Store) -> Baseline:
    try:
        return msgspec.convert(json.loads(store.baseline.read_bytes()), Baseline)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise EgressError(
            f"Cannot tell what the run changed: {store.baseline} is unreadable ({error}). "
            f"The files as the workload left them are in {store.copy}."
        ) from None
