"""The file that holds a run's log, for the one process that appends to it."""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

from egress.audit.folder import UNWRITABLE
from egress.errors import EgressError

SEALED = "The audit log has been sealed."


class LogUnwritable(EgressError):
    """The record is not in the log, so what it describes must not happen."""


def create_log(path: Path) -> int:
    """Opens a new log, with the lock that tells readers that its run is live."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise LogUnwritable(f"{UNWRITABLE}: {error.strerror}.") from None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        taken = False
    except OSError as error:
        taken = isinstance(error, BlockingIOError)  # Some network file systems have no locks.
    if taken or os.fstat(fd).st_size:
        os.close(fd)
        raise LogUnwritable(
            "The run folder has another run's log. Give --run-dir a new or empty one."
        )
    return fd


class LogFile:
    """Takes over what `create_log` opened. After one failure it takes nothing more."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._size = 0
        self._broken: str | None = None
        self._syncing: threading.Thread | None = None

    def append(self, lines: bytes) -> None:
        """They are in the file when this returns. If it raises, no part of a line is left."""
        if self._broken:
            raise LogUnwritable(self._broken)
        written = 0
        try:
            while written < len(lines):
                written += os.write(self._fd, lines[written:])
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._fd, self._size + lines.rfind(b"\n", 0, written) + 1)
            raise LogUnwritable(self._break(error.strerror)) from None
        self._size += written

    def confirmation(self) -> None:
        """There is never anything to wait for, unlike with a log that goes up a pipe."""

    def check(self) -> None:
        try:
            if not self._broken and os.fstat(self._fd).st_nlink == 0:
                self._break("it has been deleted")
        except OSError as error:
            self._break(error.strerror)
        if self._broken:
            raise LogUnwritable(self._broken)

    def sync(self) -> None:
        """On a thread, since no request should wait for the disk."""
        previous = self._syncing
        self._syncing = threading.Thread(target=self._sync_after, args=(previous,), daemon=True)
        self._syncing.start()

    def close(self) -> None:
        self._sync_after(self._syncing)
        self._broken = self._broken or SEALED
        with suppress(OSError):  # A forked child of the API's caller may have the file open too.
            fcntl.flock(self._fd, fcntl.LOCK_UN)
        with suppress(OSError):  # The sync has met the same error.
            os.close(self._fd)

    def _sync_after(self, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
        try:
            os.fsync(self._fd)
        except OSError as error:
            self._break(error.strerror)

    def _break(self, cause: str | None) -> str:
        self._broken = f"{UNWRITABLE}: {cause}."
        return self._broken
