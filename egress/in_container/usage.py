"""Prints the bytes that each folder's files take up, one number a line.

usage: python -m egress.in_container.usage FOLDER...
"""

import os
import sys
from contextlib import suppress


def tree_size(root: str) -> int:
    """Blocks in use, so a sparse file counts as little and a million empty ones as a lot."""
    total, linked, folders = 0, set(), [root]
    with suppress(OSError):
        total += os.lstat(root).st_blocks * 512
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif found.st_ino in linked:
                        continue
                    elif found.st_nlink > 1:
                        linked.add(found.st_ino)
                    total += max(found.st_blocks, 1) * 512
    return total


if __name__ == "__main__":
    print(*map(tree_size, sys.argv[1:]), sep="\n")
