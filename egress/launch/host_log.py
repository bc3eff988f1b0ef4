"""The run's log on the host, for a gateway that sends its lines up the pipe."""

import threading
from pathlib import Path

from egress.audit.log_file import SEALED, LogFile, LogUnwritable, create_log


class HostLog:
    """The file is made with its first line. Safe across threads. Raises LogUnwritable."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: LogFile | None = None
        self._lock = threading.Lock()
        self._unsynced = False
        self._closed = False

    def append(self, lines: bytes) -> None:
        with self._lock:
            if self._closed:
                raise LogUnwritable(SEALED)
            self._file = self._file or LogFile(create_log(self._path))
            self._file.append(lines)
            self._unsynced = True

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
