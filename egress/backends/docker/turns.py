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


@contextmanager
def turn(name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_wait` is called if another has the turn."""
    path = Path(tempfile.gettempdir()) / f"{name.replace(':', '-')}.{os.getuid()}.lock"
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
