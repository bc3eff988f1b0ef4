"""How much of a log a collector has taken. It is a file, for as long as some is left to send."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from egress.audit.folder import RunFolder, unsent_directory

_DIGITS = 20


class Cursor:
    """Whoever has one holds its file's lock, so that no two processes send the same lines."""

    def __init__(self, run: str, folder: RunFolder, url: str, offset: int = 0) -> None:
        self.run, self.folder, self.url, self.offset = run, folder, url, offset
        self._path = unsent_directory() / f"{run}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
        self._file: int | None = None

    @classmethod
    def new(cls, run: str, folder: RunFolder, url: str) -> Self:
        """If its file cannot be made, the sending goes on, and cannot be resumed."""
        cursor = cls(run, folder, url)
        draft = cursor._path.with_name(f".{cursor._path.name}")
        with suppress(OSError):
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            cursor._file = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(cursor._file, fcntl.LOCK_EX)
            about = json.dumps([run, str(folder.path), url])
            os.write(cursor._file, f"{0:0{_DIGITS}}{about}".encode())
            draft.replace(cursor._path)
        return cursor

    @classmethod
    def abandoned(cls) -> Iterator[Self]:
        """Those of runs that have ended, oldest first. Each is to be closed."""
        for path in sorted(unsent_directory().glob("[!.]*"), key=_modified):
            with suppress(OSError, ValueError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(file.fileno()).st_nlink:
                    continue
                offset = int(file.read(_DIGITS))
                run, folder, url = json.loads(file.read())
                cursor = cls(run, RunFolder(Path(folder)), url, offset)
                cursor._file = os.dup(file.fileno())
                yield cursor

    def advance(self, size: int) -> None:
        self.offset += size
        if self._file is not None:
            with suppress(OSError):  # Then those lines are sent twice.
                os.pwrite(self._file, f"{self.offset:0{_DIGITS}}".encode(), 0)

    def close(self, *, done: bool) -> None:
        if self._file is not None:
            if done:
                with suppress(OSError):
                    self._path.unlink()
            os.close(self._file)
            self._file = None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
