"""Our own terminal and standard streams, while a process in a sandbox has the use of them."""

import os
import select
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

REDRAW_SECONDS = 0.1

Resize = Callable[[int, int], None]


def has_terminal() -> bool:
    return all(map(os.isatty, (0, 1, 2))) and in_foreground(0)


def in_foreground(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so using it cannot suspend us.


@contextmanager
def raw(terminal: bool) -> Iterator[None]:
    if not (terminal and os.isatty(0)):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def pass_size(resize: Resize, fewer_rows: int = 0) -> None:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(1)
        resize(columns, max(rows - fewer_rows, 0))


def redraw(resize: Resize) -> None:
    """A full-screen program draws everything anew only when its size has really changed."""
    pass_size(resize, fewer_rows=1)
    time.sleep(REDRAW_SECONDS)
    pass_size(resize)


def input_pieces() -> Iterator[bytes]:
    """Until it ends, or until reading it would suspend us."""
    typed = os.isatty(0)
    with suppress(OSError):
        while not typed or in_foreground(0):
            select.select([0], [], [])
            if not (data := os.read(0, 65536)):
                return
            yield data


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def in_background(job: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, daemon=True).start()
