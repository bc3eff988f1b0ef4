"""Our own terminal and standard streams, while a process in a sandbox has the use of them."""

import os
import select
import termios
import time
import tty
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

REDRAW_SECONDS = 0.1
PLAIN_TERMINAL = (
    b"\x1b[?1049l\x1b[?25h\x1b[0m"  # The main screen, the cursor and plain text.
    b"\x1b[?1000;1002;1003;1004;1006;2004l"  # No reports of the mouse, the focus or a paste.
    b"\x1b[<u\x1b[>4m\r\n"  # Keys in their usual spelling.
)
_TO_ALTERNATE, _TO_MAIN = b"\x1b[?1049h", b"\x1b[?1049l"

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


def left_plain(output: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """A full-screen program that is killed cannot give the terminal back, so this adds that."""
    is_alternate, seen = False, b""
    for descriptor, piece in output:
        seen = seen[-len(_TO_MAIN) :] + piece
        if (entered := seen.rfind(_TO_ALTERNATE)) != (left := seen.rfind(_TO_MAIN)):
            is_alternate = entered > left
        yield descriptor, piece
    if is_alternate and os.isatty(1):
        yield 1, PLAIN_TERMINAL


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
