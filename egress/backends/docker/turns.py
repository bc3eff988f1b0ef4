"""Taking turns with the user's other processes, whichever state folder each of them has."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Taken(Exception):
    """Another process has the turn."""


def give_up() -> None:
    """An `on_wait` for whoever will not wait."""
    raise Taken


def may_be_taken(name: str) -> bool:
    """Without taking it. It is also true after its last holder was killed."""
    return _file_of(name).exists()


@contextmanager
def turn(name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_wait` is called if another has the turn."""
    path = _file_of(name)
    while True:
        lock = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                on_wait = lambda: None  # noqa: E731
                fcntl.flock(lock, fcntl.LOCK_EX)
            # Whoever had it before has deleted the file, and a third may have made a new one.
            if os.fstat(lock).st_nlink:
                try:
                    yield
                finally:
                    with suppress(FileNotFoundError):
                        path.unlink()
                return
        finally:
            os.close(lock)


def _file_of(name: str) -> Path:
    return Path(tempfile.gettempdir()) / f"{name.replace(':', '-')}.{os.getuid()}.lock"
