"""Takes a run's changes into the user's tree: all of them, or none."""

import errno
import json
import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from egress.errors import EgressError
from egress.workspace.changes import (
    STAGE,
    Change,
    Changes,
    FileState,
    Home,
    Store,
    is_folder,
    load_changes,
    write_json,
)
from egress.workspace.ignored import cache_of
from egress.workspace.published import distrust_marks
from egress.workspace.tree import (
    ancestors,
    folded,
    in_git,
    is_mount_point,
    locked,
    never_written,
    open_file,
    parent_of,
    remove,
    state_at,
    transfer,
)

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_FOLDERS = "folders.json"
_JOURNAL = "journal.json"
_CONTENT = attrgetter("kind", "sha256", "target")


@dataclass(frozen=True)
class Plan:
    steps: tuple[Change, ...]
    """What is still to do. A change that the tree already has is not among them."""
    conflicts: tuple[tuple[str, str], ...]


def plan(changes: Changes) -> Plan:
    root = _root(changes)
    wanted = {c.path: c for c in changes.changes if not c.withheld and not never_written(c.path)}
    steps: dict[str, Change] = {}
    conflicts: dict[str, str] = {}
    spellings, names_in = Counter(map(folded, wanted)), cache(partial(_names_in, root))
    for path, change in wanted.items():
        try:
            now = state_at(root, path)
            if now and spellings[folded(path)] > 1 and not _is_spelled_so(path, names_in):
                now = None
            if now == change.after or (is_folder(now, change.after) and not change.before):
                continue
            why = _conflict(root, change, now, wanted)
        except OSError as error:
            why = f"it cannot be read ({error.strerror})"
        if why:
            conflicts[path] = why
        else:
            steps[path] = replace(change, before=now)  # A folder's mode may differ.
    # A cache that the user's own tools have written in since stays as it is.
    if busy := {cache_of(path) for path in conflicts if wanted[path].ignored} - {None}:
        rest = tuple(c for c in changes.changes if not c.ignored or cache_of(c.path) not in busy)
        return plan(replace(changes, changes=rest))
    # Deepest first: a folder that holds something of the user's stays, and so do those above it.
    for path, change in reversed(list(steps.items())):
        if is_folder(change.before) and not is_folder(change.after):
            names = names_in(path)
            if any(f"{path}/{name}" not in steps for name in names) or is_mount_point(root / path):
                del steps[path]
                if change.after:
                    conflicts[path] = "it is a folder with files that are to stay"
    return Plan(tuple(steps.values()), tuple(sorted(conflicts.items())))


def _names_in(root: Path, path: str) -> set[str]:
    with parent_of(root, f"{path or '.'}/.") as (folder, _):
        return set(os.listdir(folder))  # noqa: PTH208 - a descriptor, so that no link counts


def _is_spelled_so(path: str, names_in: Callable[[str], set[str]]) -> bool:
    """Where case does not matter, a file that is renamed from `a` to `A` is found by both names."""
    steps = (each.rpartition("/") for each in reversed((path, *ancestors(path))))
    return all(name in names_in(folder) for folder, _, name in steps)


def _conflict(
    root: Path, change: Change, now: FileState | None, wanted: dict[str, Change]
) -> str | None:
    if now != change.before and not is_folder(now, change.before):
        verb = "deleted" if not now else "changed" if change.before else "created"
        return f"it was {verb} here after the run began"
    parent = change.path.rpartition("/")[0]
    if now or not parent:
        return None
    if is_folder(wanted[parent].after if parent in wanted else state_at(root, parent)):
        return None
    return "its folder is no longer a folder here"


def undo_interrupted(changes: Changes) -> bool:
    """Whichever run's `apply` was killed in this tree. Says whether there was one."""
    with locked(root := _root(changes)):
        return _undo_interrupted(root)


def apply(folder: Home, changes: Changes) -> Plan:
    """Plans afresh, as the tree may have changed while the user read. A conflict stops it."""
    with locked(root := _root(changes)):
        _undo_interrupted(root)
        found = plan(changes)
        if found.steps and not found.conflicts:
            distrust_marks(found.steps)
            stages = _stage_folders(root, found.steps)
            _Transaction(root, found.steps, stages).run(Store(folder).contents)
    return found


def _root(changes: Changes) -> Path:
    root = Path(changes.source)
    if not root.is_dir():
        raise EgressError(
            f"The workspace {str(root)!r} is gone. Put it back, and try again. A named sandbox "
            "can also be started with its new place as --workspace."
        )
    return root


def _undo_interrupted(root: Path) -> bool:
    """Clears away what a killed `apply` left. Says whether it had changes to undo."""
    stage = root / STAGE
    if not is_folder(state_at(root, STAGE)):
        return False
    folders = [""]
    with suppress(FileNotFoundError, ValueError, msgspec.ValidationError):
        folders = msgspec.convert(json.loads((stage / _FOLDERS).read_bytes()), list[str])
    steps = load_changes(stage / _JOURNAL).changes if (stage / _JOURNAL).exists() else ()
    # It may have come with a download, so it is trusted no further than a run's changes are.
    folders = [f for f in folders if ".." not in f.split("/") and _has_stage(root, f)]
    transaction = _Transaction(root, [s for s in steps if in_git(s.path) is None], {"", *folders})
    with _uninterrupted():
        transaction.undo()
        transaction.clear()
    return bool(steps)


def _has_stage(root: Path, folder: str) -> bool:
    return not folder.startswith("/") and is_folder(state_at(root, f"{folder or '.'}/{STAGE}"))


def _stage_folders(root: Path, steps: Sequence[Change]) -> set[str]:
    """A rename cannot cross file systems, so each gets a stage at its top."""

    @cache
    def needs_stage(folder: str) -> bool:
        return is_folder(state_at(root, folder)) and is_mount_point(root / folder)

    return {""} | {next(filter(needs_stage, ancestors(step.path)), "") for step in steps}


class _Transaction:
    """Writes changes so that a failure or a kill at any point can be undone.

    New contents are staged first. Then a journal is written, and each file is replaced by one
    rename, with its original kept in the stage. Deleting the journal makes the changes final.
    """

    def __init__(self, root: Path, steps: Sequence[Change], stage_folders: set[str]) -> None:
        self._root, self._stage_folders = root, stage_folders
        self._steps = list(enumerate(steps))
        self._journal = root / STAGE / _JOURNAL
        self._owner = root.stat()
        self._at = "."

    def run(self, contents: Path) -> None:
        try:
            try:
                self._prepare(contents)
            except BaseException:
                self.clear()
                raise
            with _uninterrupted():
                try:
                    self._commit()
                except BaseException:
                    self.undo()
                    self.clear()
                    raise
                self.clear()
        except OSError as error:
            advice = " Free some space, and apply again." * (error.errno == errno.ENOSPC)
            raise EgressError(
                f"Cannot apply the change to {self._at!r} in {str(self._root)!r}: "
                f"{error.strerror}. Nothing was changed.{advice}"
            ) from None

    def undo(self) -> None:
        """Goes by what it finds, so it can be repeated. A file edited since is left as it is."""
        try:
            for number, change in reversed(self._steps):
                self._at = change.path
                self._remove_new(number, change)
            for number, change in self._steps:
                self._at = change.path
                self._restore(number, change)
        except OSError as error:
            raise EgressError(
                f"An apply stopped halfway, and {self._at!r} cannot be put back: {error.strerror}. "
                f"Mend that and apply again. Your originals are in {self._journal.parent}, "
                f"numbered in the order of {_JOURNAL} there."
            ) from None

    def clear(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self._journal.unlink()
        # The top one last, since it lists the others.
        for folder in sorted(self._stage_folders, reverse=True):
            if _has_stage(self._root, folder):
                remove(self._root / folder / STAGE)

    def _staged(self, kind: str, number: int) -> Path:
        above = ancestors(self._steps[number][1].path)
        folder = next((each for each in above if each in self._stage_folders), "")
        return self._root / folder / STAGE / f"{kind}-{number}"

    def _prepare(self, contents: Path) -> None:
        for folder in sorted(self._stage_folders):
            stage = self._root / folder / STAGE
            stage.mkdir(mode=0o700)
            if not folder:
                write_json(stage / _FOLDERS, sorted(self._stage_folders))
            (stage / ".gitignore").write_text("*\n")
        for number, change in self._steps:
            self._at, after, new = change.path, change.after, self._staged("new", number)
            if not after or after.kind == "folder":
                continue
            if after.kind == "link":
                new.symlink_to(after.target)
            else:
                with open_file(contents / after.sha256) as file, new.open("xb") as copy:
                    if transfer(file, copy) != (after.size, after.sha256):
                        raise OSError(errno.EIO, "The run folder's copy of it is damaged")
                new.chmod(after.mode)
            self._chown(new)
        steps = tuple(change for _, change in self._steps)
        write_json(self._journal, Changes(source=str(self._root), changes=steps))

    def _commit(self) -> None:
        for number, change in reversed(self._steps):
            self._at = change.path
            if change.before and not _keeps_its_name(change):
                self._delete(number, change)
        for number, change in self._steps:
            self._at = change.path
            if not change.after:
                continue
            if change.after.kind == "folder":
                self._make_folder(change.path, change.after, exists=_keeps_its_name(change))
            elif _keeps_its_name(change):
                self._replace(number, change)
            else:
                self._put(self._staged("new", number), change.path)

    def _delete(self, number: int, change: Change) -> None:
        with parent_of(self._root, change.path) as (folder, name):
            if is_folder(change.before):
                os.rmdir(name, dir_fd=folder)
                return
            os.rename(name, self._staged("old", number), src_dir_fd=folder)
        self._check_original(number, change)

    def _replace(self, number: int, change: Change) -> None:
        old = self._staged("old", number)
        with parent_of(self._root, change.path) as (folder, name):
            try:
                os.link(name, old, src_dir_fd=folder, follow_symlinks=False)
            except OSError:  # A file system without hard links: the name is empty for a moment.
                os.rename(name, old, src_dir_fd=folder)
            os.rename(self._staged("new", number), name, dst_dir_fd=folder)
        self._check_original(number, change)

    def _check_original(self, number: int, change: Change) -> None:
        """Once it is out of the tree, no editor can save over it unseen."""
        old = self._staged("old", number)
        if state_at(old.parent, old.name) != change.before:
            raise OSError(errno.EBUSY, "It changed just now")

    def _put(self, staged: Path, path: str) -> None:
        with parent_of(self._root, path) as (folder, name):
            # A rename would replace it: where case does not matter, `A` is also `a`.
            with suppress(FileNotFoundError):
                os.stat(name, dir_fd=folder, follow_symlinks=False)
                raise OSError(errno.EEXIST, "Something of that name is in the way")
            os.rename(staged, name, dst_dir_fd=folder)

    def _make_folder(self, path: str, state: FileState, *, exists: bool) -> None:
        if not exists:
            with parent_of(self._root, path) as (folder, name):
                os.mkdir(name, state.mode, dir_fd=folder)
                self._chown(name, folder)
        with parent_of(self._root, path + "/.") as (folder, _):
            os.fchmod(folder, os.fstat(folder).st_mode & 0o7000 | state.mode)

    def _chown(self, path: str | Path, folder: int | None = None) -> None:
        if os.geteuid() == 0:
            uid, gid = self._owner.st_uid, self._owner.st_gid
            os.chown(path, uid, gid, dir_fd=folder, follow_symlinks=False)

    def _remove_new(self, number: int, change: Change) -> None:
        before, after = change.before, change.after
        if not after or os.path.lexists(self._staged("new", number)):
            return
        now = state_at(self._root, change.path)
        if not now or _CONTENT(now) != _CONTENT(after):
            return
        if before and is_folder(before, after):
            if now.mode == after.mode:
                self._make_folder(change.path, before, exists=True)
            return
        with parent_of(self._root, change.path) as (folder, name):
            if after.kind == "folder":
                with suppress(OSError):  # The user has put something in it.
                    os.rmdir(name, dir_fd=folder)
            elif not _keeps_its_name(change):
                os.unlink(name, dir_fd=folder)
            elif os.path.lexists(old := self._staged("old", number)):
                os.rename(old, name, dst_dir_fd=folder)

    def _restore(self, number: int, change: Change) -> None:
        if not change.before or state_at(self._root, change.path):
            return
        if change.before.kind == "folder":
            self._make_folder(change.path, change.before, exists=False)
        elif os.path.lexists(old := self._staged("old", number)):
            self._put(old, change.path)


def _keeps_its_name(change: Change) -> bool:
    """Whether it can go from before to after in one step: a rename, or a change of mode."""
    before, after = change.before, change.after
    return bool(before and after) and is_folder(before) == is_folder(after)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
