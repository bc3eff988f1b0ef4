"""A program in a terminal of its own: keys go in, and the screen is read as a person sees it."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

import pyte

from tests.support.cli import environment

SECONDS = 120
# pyte would print the ends of these: private settings and queries, and strings for the terminal.
_UNKNOWN = re.compile(rb"\x1b\[[<=>][\d;]*[a-zA-Z]|\x1b\[\?[\d;]*(\$p|[unm])|\x1b[P_].*?\x1b\\")
_UNFINISHED = re.compile(rb"\x1b(\[[<=>?]?[\d;]*\$?|[P_][^\x1b]*\x1b?)?\Z")
_ALTERNATE = re.compile(rb"(\x1b\[\?1049[hl])")


class Terminal:
    def __init__(self, command, *, cwd=None, env=None, columns=110, rows=40):
        self._keys, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            cwd=cwd,
            env=environment(
                {"TERM": "xterm-256color", "COLUMNS": None, "LINES": None, **(env or {})}
            ),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self.output = b""
        self._held = b""
        self._main = self._current = self._new_screen(columns, rows)

    @property
    def screen(self) -> pyte.Screen:
        return self._current.listener

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def press(self, keys):
        os.write(self._keys, keys.encode())

    def enter(self, line):
        """Enter comes apart from the text, or the two would be taken for a paste."""
        self.press(line)
        self.wait_for(line)
        self.read_for(0.5)
        self.press("\r")

    def wait_for(self, text):
        deadline = time.monotonic() + SECONDS
        while text not in self.text:
            goes_on = self._read() and time.monotonic() < deadline
            assert goes_on, f"no {text!r} in:\n{self.text}"

    def read_for(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self._read():
            pass

    def wait(self):
        """Until the program ends. Gives its status."""
        deadline = time.monotonic() + SECONDS
        while self._read():
            assert time.monotonic() < deadline, f"it has not ended:\n{self.text}"
        return self.process.wait(SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if self.process.poll() is None:
                self.process.terminate()
                self.wait()
        finally:
            self.process.kill()
            os.close(self._keys)

    def _new_screen(self, columns, rows):
        screen = pyte.Screen(columns, rows)
        screen.write_process_input = self.press
        return pyte.ByteStream(screen)

    def _read(self):
        """False once the program has let go of the terminal."""
        if not select.select([self._keys], [], [], 0.1)[0]:
            return True
        try:
            data = os.read(self._keys, 65536)
        except OSError:
            return False
        self.output += data
        data = _UNKNOWN.sub(b"", self._held + data)
        self._held = found[0] if (found := _UNFINISHED.search(data)) else b""
        for part in _ALTERNATE.split(data.removesuffix(self._held)):
            if part == b"\x1b[?1049h":
                self._current = self._new_screen(self.screen.columns, self.screen.lines)
            elif part == b"\x1b[?1049l":
                self._current = self._main
            else:
                self._current.feed(part)
        return True
