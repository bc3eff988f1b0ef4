"""Writes changes into the user's tree, so that a failure or a kill at any point can be undone.

New contents are staged first. Then a journal is written, and each file is replaced by one rename,
with its original kept in the stage. Deleting the journal is what makes the changes final.
"""

import errno
import json
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec

from egress.errors import EgressError
from egress.workspace.changes import (
    STAGE,
    Change,
    Changes,
    State,
    is_folder,
    load_changes,
    write_json,
)
from egress.workspace.tree import (
    ancestors,
    in_git,
    is_mount_point,
    open_file,
    parent_of,
    remove,
    state_at,
    transfer,
)

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_FOLDERS = "folders.json"
_JOURNAL = "journal.json"


def write(root: Path, steps: Sequence[Change], contents: Path) -> None:
    _Transaction(root, steps, _stage_folders(root, steps)).run(contents)


def undo_interrupted(root: Path) -> bool:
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
                self._take_back(number, change)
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
            self._give(new)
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

    def _make_folder(self, path: str, state: State, *, exists: bool) -> None:
        if not exists:
            with parent_of(self._root, path) as (folder, name):
                os.mkdir(name, state.mode, dir_fd=folder)
                self._give(name, folder)
        with parent_of(self._root, path + "/.") as (folder, _):
            os.fchmod(folder, os.fstat(folder).st_mode & 0o7000 | state.mode)

    def _give(self, path: str | Path, folder: int | None = None) -> None:
        if os.geteuid() == 0:
            uid, gid = self._owner.st_uid, self._owner.st_gid
            os.chown(path, uid, gid, dir_fd=folder, follow_symlinks=False)

    def _take_back(self, number: int, change: Change) -> None:
        before, after = change.before, change.after
        if not after or os.path.lexists(self._staged("new", number)):
            return
        now = state_at(self._root, change.path)
        if not now or (now.kind, now.sha256, now.target) != (
            after.kind,
            after.sha256,
            after.target,
        ):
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
