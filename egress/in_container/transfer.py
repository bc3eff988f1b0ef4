"""Reads or writes one of the workload's files, with the workload's root folder and rights.

usage: python -m egress.in_container.transfer UID:GID read PATH LIMIT
       python -m egress.in_container.transfer UID:GID write PATH [MODE]

`read` prints the file. `write` prints a line once the file is open, and changes it only after a
line has come in reply; the content follows that. A failure's errno is printed on standard error.
"""

import errno
import os
import stat
import sys
from typing import BinaryIO

from egress.in_container.privileges import become
from egress.in_container.processes import IN_WORKLOAD, enter_files_of, processes

ROOTS_FILE_RIGHTS = 0b1011
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, which a workload that is root has too."""
PIECE = 2**20


def enter(uid: int, gid: int) -> None:
    if not IN_WORKLOAD:
        enter_files_of(processes())
        become(uid, gid, keep=0 if uid else ROOTS_FILE_RIGHTS)
    os.umask(0o022)


def read(path: str, limit: str) -> None:
    left = int(limit)
    with _open(path, os.O_RDONLY, "rb") as file:
        if os.fstat(file.fileno()).st_size > left:
            raise OSError(errno.EFBIG, "")
        while piece := file.read(PIECE):
            if (left := left - len(piece)) < 0:
                raise OSError(errno.EFBIG, "")
            sys.stdout.buffer.write(piece)
    sys.stdout.buffer.flush()


def write(path: str, mode: str | None = None) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)  # noqa: PTH103, PTH120 (Path drops a final /)
    with _open(path, os.O_WRONLY | os.O_CREAT, "wb") as file:
        if mode:
            os.fchmod(file.fileno(), int(mode))
        print("open", flush=True)
        if sys.stdin.buffer.readline():
            pieces = iter(lambda: sys.stdin.buffer.read(PIECE), b"")
            try:
                file.truncate()
                file.writelines(pieces)
            finally:
                for _ in pieces:  # The engine is slow to end a program whose input is unread.
                    pass


def _open(path: str, flags: int, mode: str) -> BinaryIO:
    """A pipe or a device could keep the caller waiting for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    kind = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(kind):
        raise OSError(errno.EISDIR if stat.S_ISDIR(kind) else errno.ENXIO, "")
    return os.fdopen(descriptor, mode)  # type: ignore[return-value]


def main(user: str, action: str, path: str, *more: str) -> None:
    enter(*map(int, user.split(":")))
    try:
        if action == "read":
            read(path, *more)
        else:
            write(path, *more)
    except OSError as error:
        raise SystemExit(str(error.errno)) from None


if __name__ == "__main__":
    main(*sys.argv[1:])
