"""Standard output and error, made so that their readers cannot change what a command does."""

import io
import os
import sys
from collections.abc import Buffer, Iterable, Iterator
from itertools import takewhile
from typing import TextIO


class _Descriptor(io.FileIO):
    """Drops what is written once the reader has left, as `head` does."""

    reader_left = False

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            self.reader_left = True
            return memoryview(data).nbytes


def secure_streams() -> None:
    # A closed standard stream's number would go to the next file opened, such as the log or the
    # engine's socket, and a workload's output would be written there.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _reopened(1, sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _reopened(2, sys.stderr)


def discard_output() -> None:
    """After a failed write, which Python would try again as it exits, and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def while_read[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Ends early once nobody reads standard output. For output on which no status hangs."""
    descriptor = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if not isinstance(descriptor, _Descriptor):
        return iter(items)
    return takewhile(lambda _: not descriptor.reader_left, items)


def _reopened(number: int, old: TextIO | None) -> TextIO:
    at_once = old is None or old.line_buffering or getattr(old, "write_through", False)
    return io.TextIOWrapper(
        io.BufferedWriter(_Descriptor(number, "w", closefd=False)),
        encoding=old.encoding if old else None,
        errors=old.errors if old else None,
        line_buffering=bool(at_once),
    )
