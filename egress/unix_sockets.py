"""Unix sockets in folders of any depth."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_SOCKET_PATH = 100
"""Linux allows 107 bytes, and macOS 103."""


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for a Unix socket that fits the kernel's limit, however deep its folder is."""
    if len(bytes(path)) <= MAX_SOCKET_PATH:
        yield str(path)
    elif sys.platform == "linux":
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        # Not in TMPDIR, which on macOS takes half of the limit.
        with tempfile.TemporaryDirectory(prefix="egress-", dir="/tmp") as private:
            (link := Path(private, "to")).symlink_to(path.parent.absolute())
            yield str(link / path.name)
