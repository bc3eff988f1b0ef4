"""Measures what a workload has written to its container, which no API tells in good time."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress


def measure(places: Iterable[str], since: int, left_out: Iterable[str]) -> tuple[int, list[str]]:
    """The bytes of what has changed since that time in nanoseconds, and where to look next time.

    Those places are the topmost that our user can change. With no root, they stay the same.
    """
    total, writable, linked, skipped = 0, [], set(), set(left_out)
    due = [(place, False) for place in places]
    while due:
        path, is_below_writable = due.pop()
        if path in skipped:
            continue
        with suppress(OSError):
            found = os.lstat(path)
            is_folder = stat.S_ISDIR(found.st_mode)
            if not is_below_writable and _can_change(path, found):
                writable.append(path)
                is_below_writable = True
            if is_below_writable and found.st_ctime_ns >= since:
                if (identity := (found.st_dev, found.st_ino)) not in linked:
                    total += max(found.st_blocks, 1) * 512
                if found.st_nlink > 1 and not is_folder:
                    linked.add(identity)
            if is_folder:
                with os.scandir(path) as entries:
                    due += [(entry.path, is_below_writable) for entry in entries]
    return total, writable


def _can_change(path: str, found: os.stat_result) -> bool:
    if stat.S_ISLNK(found.st_mode):
        return False
    return found.st_uid == os.getuid() or bool(found.st_mode & 0o022 and os.access(path, os.W_OK))
