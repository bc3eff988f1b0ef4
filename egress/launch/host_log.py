"""The run's log on the host, for a gateway that sends its lines up the pipe."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress

from egress.audit.folder import UNWRITABLE, RunFolder
from egress.audit.log_file import SEALED, LogFile, LogUnwritable, create_log
from egress.audit.reader import parse
from egress.records import EndRecord

_SPARE_BYTES = 8192
"""Room for the `end` record, since collecting the workspace's changes may fill the disk."""


class HostLog:
    """The file is made with its first line. Safe across threads. Raises LogUnwritable."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._file: LogFile | None = None
        self._lock = threading.Lock()
        self._unsynced = False
        self._closed = False
        self.holds_end = False
        """Whether the `end` record is to wait for `release_end`."""
        self._end = b""

    def append(self, lines: bytes) -> None:
        with self._lock:
            if self._closed:
                raise LogUnwritable(SEALED)
            self._file = self._file or LogFile(create_log(self._folder.log))
            last = lines[lines.rfind(b"\n", 0, -1) + 1 :] if self.holds_end else b""
            if last and isinstance(parse(last), EndRecord):
                lines, self._end = lines.removesuffix(last), last[:-1]
                with suppress(OSError):
                    self._folder.held_end.write_bytes(last + bytes(_SPARE_BYTES))
            self._file.append(lines)
            self._unsynced = True

    def keep(self, content: bytes) -> None:
        """A captured body."""
        try:
            self._folder.captures.mkdir(mode=0o700, exist_ok=True)
            draft = self._folder.captures / ".draft"
            draft.touch(0o600)
            draft.write_bytes(content)
            draft.replace(self._folder.captures / hashlib.sha256(content).hexdigest())
        except OSError as error:
            raise LogUnwritable(f"{UNWRITABLE}: {error.strerror}, for a captured body.") from None

    def release_end(self, amended: Callable[[bytes], bytes]) -> None:
        with self._lock:
            end, self._end, self.holds_end = self._end, b"", False
        if end:
            with suppress(OSError):
                self._folder.held_end.unlink()
            self.append(amended(end) + b"\n")

    def tick(self) -> None:
        """To be called every second: notices a deleted log, and syncs what is new."""
        with self._lock:
            if self._file:
                self._file.check()
                if self._unsynced:
                    self._unsynced = False
                    self._file.sync()

    def close(self) -> None:
        """Syncs it, and lets go of the lock that says that the run is live."""
        with self._lock:
            file, self._file, self._closed = self._file, None, True
            if file:
                try:
                    file.check()
                finally:
                    file.close()
