"""Prints each path's device, inode, time of last change and owner, one path a line.

usage: python -m egress.in_container.identify PATH...

The host compares them with its own, to learn whether the engine has the same file at a path.
"""

import os
import sys
from typing import NamedTuple


class Identity(NamedTuple):
    device: int
    inode: int
    changed: int
    """In microseconds, which every kind of shared folder passes on. No copy can keep this time."""
    owner: int


def identify(path: str | os.PathLike[str]) -> Identity:
    found = os.stat(path)  # noqa: PTH116 - pathlib is slow to import
    return Identity(found.st_dev, found.st_ino, found.st_ctime_ns // 1000, found.st_uid)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(*identify(each))
