"""Changes who owns a tree's files, without following a link out of it. Needs root.

usage: python -m egress.in_container.owner PATH FROM_UID|any TO_UID TO_GID SINCE
"""

import os
import stat
import sys
from contextlib import suppress

UNCHANGED = -1
"""In place of a group: the files change hands only for a run."""


def change_owner(root: str, owner: int | None, uid: int, gid: int, since: int = 0) -> None:
    """Gives what `owner` has (None: anyone) to `uid`. A group other than its own is kept.

    Files that have not changed `since` that time, in seconds, are left alone.
    """

    def change(name: str, folder: int | None) -> None:
        with suppress(FileNotFoundError):
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if owner not in (None, found.st_uid) or found.st_ctime < since:
                return
            if gid != UNCHANGED:
                group = gid if owner in (None, found.st_gid) else UNCHANGED
                os.chown(name, uid, group, dir_fd=folder, follow_symlinks=False)
            elif _restorable(found, name if folder is None else f"/proc/self/fd/{folder}/{name}"):
                with suppress(OSError):  # Immutable, or on a read-only disk: not ours to write.
                    os.chown(name, uid, UNCHANGED, dir_fd=folder, follow_symlinks=False)

    change(root, None)
    if stat.S_ISDIR(os.lstat(root).st_mode):
        for _, folders, files, descriptor in os.fwalk(root):
            for name in folders + files:
                change(name, descriptor)


def _restorable(found: os.stat_result, path: str) -> bool:
    """Only what is sure to come back as it was."""
    if stat.S_ISDIR(found.st_mode):
        return True
    # Its other name may be outside, and would stay the workload's if this one were deleted.
    if found.st_nlink > 1:
        return False
    if not stat.S_ISREG(found.st_mode):
        return stat.S_ISLNK(found.st_mode)
    # A change of owner strips a program of its set-id bits and its capabilities.
    if sys.platform == "linux":
        with suppress(OSError):
            if "security.capability" in os.listxattr(path, follow_symlinks=False):
                return False
    return not found.st_mode & (stat.S_ISUID | stat.S_ISGID)


if __name__ == "__main__":
    path, former, *numbers = sys.argv[1:]
    change_owner(path, None if former == "any" else int(former), *map(int, numbers))
