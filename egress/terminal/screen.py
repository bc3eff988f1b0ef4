"""What a workload's output has made of the terminal, as far as a question needs to know."""

import re
import time

SETTLE_SECONDS = 0.5
"""A line this long after the cursor was last moved is plain output, and not a frame's end."""

_MODE = re.compile(rb"\x1b\[\?([\d;]{1,40})([hl])")
_MOVE = re.compile(rb"\x1b\[[\d;]{0,20}[AFHdf]")
_UNFINISHED = re.compile(rb"\x1b(\[[?\d;]{0,41})?\Z")
_ALTERNATE_SCREEN, _CURSOR = {b"47", b"1047", b"1049"}, b"25"


class Screen:
    def __init__(self) -> None:
        self.is_alternate = False
        self._cursor_hidden = False
        self._moved_at: float | None = None
        self._unfinished = b""

    @property
    def is_drawn(self) -> bool:
        """Whether the workload places its text itself, so that a line of ours would spoil it."""
        return self.is_alternate or self._cursor_hidden or self._moved_at is not None

    def note(self, output: bytes) -> None:
        output, now = self._unfinished + output, time.monotonic()
        unfinished = _UNFINISHED.search(output[-44:])
        self._unfinished = unfinished[0] if unfinished else b""
        if _MOVE.search(output):
            self._moved_at = now
        elif b"\n" in output and self._moved_at and now - self._moved_at > SETTLE_SECONDS:
            self._moved_at = None
        for numbers, setting in _MODE.findall(output):
            if _ALTERNATE_SCREEN.intersection(numbers.split(b";")):
                self.is_alternate, self._moved_at = setting == b"h", None
            if _CURSOR in numbers.split(b";"):
                self._cursor_hidden = setting == b"l"
