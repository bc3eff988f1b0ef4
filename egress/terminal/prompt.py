"""Asking the person at the terminal whether a request may go ahead (`--ask`, `mcp.ask`).

The keyboard and the screen are the workload's. So a question is only announced, and it takes the
two over when the person presses Ctrl-]. Keys that then turn out to be no answer are passed on.
"""

import os
import re
import select
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from egress.errors import EgressError
from egress.gateway.messages import Choice, Question
from egress.gateway.secret_hosts import SECRET_HOST
from egress.review.text import safe, shorten
from egress.terminal.tty import in_foreground

OPEN_KEY = b"\x1d"
CHOICES: dict[bytes, Choice] = {b"o": "once", b"r": "run", b"n": "no"}
SAID = {"once": "allowed once", "run": "allowed for this run", "no": "refused"}

# A workload may have switched on kitty's or xterm's own spelling of keys.
_OPEN_KEY = re.compile(rb"\x1d|\x1b\[93(:\d*)*;(5|69|133|197)(:1)?u|\x1b\[27;5;93~")
_ESCAPE_KEY = re.compile(rb"\x1b|\x1b\[27(;\d+(:1)?)?u")
_REPORT = re.compile(rb"\x1b[\[\]P]")
"""What the terminal itself sends: replies, the mouse, the focus, a key's release."""
_ANSWER = re.compile(rb"([orn])(\r\n?|\n)?")
_BACKSPACE = (b"\x7f", b"\b")

# The workload may have left the text hidden, or in another character set.
_READABLE = "\x1b[0m\x1b(B\x0f"
_TO_ALTERNATE, _TO_MAIN = "\x1b[?1049h\x1b[H\x1b[2J", "\x1b[?1049l"
_WHOLE_SCREEN_SCROLLS = "\x1b7\x1b[r\x1b8"
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"
_NEXT_LINE = "\r\n        "

SETTLE_SECONDS = 0.5
"""A line this long after the cursor was last moved is plain output, and not a frame's end."""

_MODE = re.compile(rb"\x1b\[\?([\d;]{1,40})([hl])")
_MOVE = re.compile(rb"\x1b\[[\d;]{0,20}[AFHdf]")
_UNFINISHED = re.compile(rb"\x1b(\[[?\d;]{0,41})?\Z")
_ALTERNATE_SCREEN, _CURSOR = {b"47", b"1047", b"1049"}, b"25"


class Screen:
    """What a workload's output has made of the terminal, as far as a question needs to know."""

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


@dataclass
class _Waiting:
    question: Question
    answer: Callable[[Choice], None]
    in_title: bool
    """Announced in the window's title, and not by a line."""
    held: bytes = b""
    """While the question is open: the key that opened it."""
    typed: bytes = b""
    leave: str = ""
    """What gives the workload its screen back."""


class Prompt:
    """The gateway's `Asker`. The console passes the keys and the workload's output through it."""

    def __init__(self, terminal: int | None = None) -> None:
        try:
            self._terminal = terminal or os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
        except OSError:
            raise EgressError(
                "--ask needs a terminal, and there is none. "
                "From elsewhere, `egress watch` or `egress approve RUN RULE` changes a live run."
            ) from None
        self.run = "RUN"
        self.redraw: Callable[[], None] = lambda: None
        """Set by the console. It has the workload draw its screen anew."""
        self._screen = Screen()
        self._turn = threading.Condition()
        self._waiting: _Waiting | None = None
        self._line_settings: list[Any] | None = None
        """The terminal's own, while we have changed those of one that reads whole lines."""

    def ask(self, question: Question, answer: Callable[[Choice], None]) -> None:
        with self._turn:
            self._finish("withdrawn")
            self._waiting = _Waiting(question, answer, self._screen.is_drawn)
            self._read_keys(at_once=False)
            rule = shorten(safe(question.rule), 300)
            if self._waiting.in_title:
                self._say(f"{_SAVE_TITLE}\x1b]2;Ctrl-] egress: allow {rule}?\a\a")
            elif question.after_secret:
                self._say(f"\a{_READABLE}{_wish(question)}Press Ctrl-] to refuse it now.\r\n")
            elif question.arguments is not None:
                self._say(
                    f"\a{_READABLE}{_wish(question)}Press Ctrl-] to see its arguments and answer, "
                    f"or run elsewhere: egress watch {self.run}\r\n"
                )
            else:
                self._say(
                    f"\a{_READABLE}{_wish(question)}Press Ctrl-] to answer, "
                    f"or run elsewhere: egress approve {self.run} {rule}\r\n"
                )
            self._turn.notify_all()

    def withdraw(self, question: int, answered: Choice | None = None) -> None:
        with self._turn:
            if self._waiting and self._waiting.question.id == question:
                self._finish(f"answered elsewhere: {SAID[answered]}" if answered else "withdrawn")

    def close(self) -> None:
        with self._turn:
            self._finish("withdrawn")

    def filter_keys(self, keys: bytes) -> bytes:
        """Gives those that are the workload's."""
        with self._turn:
            if not (waiting := self._waiting):
                return keys
            if waiting.held:
                return self._take_answer(waiting, keys)
            # A terminal that reads whole lines hands the key over with what was typed before it.
            key = keys[-1:] if self._line_settings else keys
            if not _OPEN_KEY.fullmatch(key):
                return keys
            self._open(waiting, key)
            return keys.removesuffix(key)

    @contextmanager
    def showing(self, output: bytes) -> Iterator[None]:
        """Around writing the workload's output, which waits while a question is open."""
        with self._turn:
            self._turn.wait_for(lambda: not (self._waiting and self._waiting.held))
            self._screen.note(output)
            yield

    def listen(self) -> None:
        """For ever, where nothing else of ours reads the terminal."""
        with suppress(OSError):
            while True:
                with self._turn:
                    self._turn.wait_for(lambda: self._waiting)
                if select.select([self._terminal], [], [], 0.2)[0] and self._waiting:
                    if not in_foreground(self._terminal):
                        select.select([], [], [], 0.2)
                    elif keys := os.read(self._terminal, 4096):
                        self.filter_keys(keys)

    def _open(self, waiting: _Waiting, key: bytes) -> None:
        waiting.held, enter = key, ""
        if self._screen.is_alternate:
            enter, waiting.leave = _TO_MAIN + _WHOLE_SCREEN_SCROLLS, _TO_ALTERNATE
        elif self._screen.is_drawn:
            enter, waiting.leave = _TO_ALTERNATE, _TO_MAIN
        self._read_keys(at_once=True)
        offer = f"Allow {safe(waiting.question.rule)}? [o]nce, for this [r]un or [n]o"
        if waiting.question.after_secret:
            offer = "Answer [n]o"
        # Only now, since until now the workload could have written over them.
        arguments = "".join(
            f"  {safe(each)}{_NEXT_LINE}" for each in waiting.question.arguments or ()
        )
        self._say(f"{enter}{_READABLE}{_wish(waiting.question)}{arguments}{offer}, then Enter: ")

    def _take_answer(self, waiting: _Waiting, keys: bytes) -> bytes:
        if answer := _ANSWER.fullmatch((waiting.typed + keys).lower()):
            if waiting.question.after_secret and CHOICES[answer[1]] != "no":
                return b""
            self._say("" if waiting.typed else answer[1].decode())
            waiting.typed += keys
            if answer[2]:
                self._finish(SAID[CHOICES[answer[1]]])
                waiting.answer(CHOICES[answer[1]])
            return b""
        if keys in _BACKSPACE and waiting.typed:
            waiting.typed = b""
            self._say("\b \b")
            return b""
        escaped = _ESCAPE_KEY.fullmatch(keys)
        if not escaped and _REPORT.match(keys):
            return keys
        theirs = b"" if escaped else waiting.held + waiting.typed + keys
        self._shut(waiting, "not answered yet")
        self._read_keys(at_once=False)
        return theirs

    def _shut(self, waiting: _Waiting, how: str) -> None:
        self._say(f" ({how})\r\n{waiting.leave}")
        if waiting.leave == _TO_ALTERNATE:
            self.redraw()
        waiting.held, waiting.typed, waiting.leave = b"", b"", ""
        self._turn.notify_all()

    def _finish(self, how: str) -> None:
        if not (waiting := self._waiting):
            return
        self._waiting = None
        if waiting.held:
            self._shut(waiting, how)
        elif not (waiting.in_title or self._screen.is_drawn):
            self._say(f"\r\negress: the question about {safe(waiting.question.rule)} is {how}\r\n")
        if waiting.in_title:
            self._say(_RESTORE_TITLE)
        if self._line_settings and in_foreground(self._terminal):
            with suppress(termios.error):
                termios.tcsetattr(self._terminal, termios.TCSANOW, self._line_settings)
        self._line_settings = None

    def _read_keys(self, *, at_once: bool) -> None:
        """Has a terminal that reads whole lines hand over Ctrl-], or every key, with no Enter."""
        with suppress(termios.error):
            own = self._line_settings or termios.tcgetattr(self._terminal)
            if own[tty.LFLAG] & termios.ICANON and in_foreground(self._terminal):
                self._line_settings, changed = own, [*own[: tty.CC], list(own[tty.CC])]
                changed[tty.CC][termios.VEOL] = OPEN_KEY
                if at_once:
                    tty.cfmakecbreak(changed)
                termios.tcsetattr(self._terminal, termios.TCSANOW, changed)

    def _say(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._terminal, text.encode())


def _wish(question: Question) -> str:
    lines = [f"the workload wants {shorten(safe(question.what), 200)}"]
    lines += [SECRET_HOST] * question.after_secret
    return "\r\negress: " + "".join(line + _NEXT_LINE for line in lines)
