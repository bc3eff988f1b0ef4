"""Writes in a copy whose workload is frozen or dead. No link is followed, and no file is torn."""

import os
from contextlib import suppress
from pathlib import Path

from egress.workspace.changes import FileState, is_folder
from egress.workspace.tree import ancestors, parent_of, state_at


class CopyWriter:
    """Whatever it puts in has been made whole beforehand, outside the copy and on the same disk."""

    def __init__(self, copy: Path, owner: tuple[int, int]) -> None:
        self.copy = copy
        self._owner = owner if os.geteuid() == 0 else None

    def put(self, staged: Path, path: str) -> None:
        """It gets the time of now, or make would take it for older than what was built."""
        os.utime(staged, follow_symlinks=False)
        if self._owner:
            os.lchown(staged, *self._owner)
        with parent_of(self.copy, path) as (folder, name):
            os.rename(staged, name, dst_dir_fd=folder)

    def delete(self, path: str, state: FileState | None) -> None:
        with parent_of(self.copy, path) as (folder, name):
            (os.rmdir if is_folder(state) else os.unlink)(name, dir_fd=folder)

    def make_folder(self, path: str, mode: int) -> None:
        """Or gives the mode to one that is there."""
        with parent_of(self.copy, path) as (folder, name), suppress(FileExistsError):
            os.mkdir(name, mode, dir_fd=folder)
            if self._owner:
                os.chown(name, *self._owner, dir_fd=folder, follow_symlinks=False)
        with parent_of(self.copy, f"{path}/.") as (folder, _):
            os.fchmod(folder, os.fstat(folder).st_mode & 0o7000 | mode)

    def make_way_to(self, path: str) -> None:
        for folder in reversed(list(ancestors(path))):
            if not state_at(self.copy, folder):
                self.make_folder(folder, 0o755)
