"""`exec` and `attach`: joins our standard streams to a process in a sandbox that another holds."""

import os
import re
import signal
from collections.abc import Iterable
from contextlib import suppress

from egress.errors import EgressError
from egress.notices import say
from egress.sandbox.commands import Command
from egress.sandbox.run_client import RemoteProcess, RunClient
from egress.terminal import tty
from egress.threads import in_background

# Ctrl-P and Ctrl-Q, also in kitty's and xterm's spellings, which a program may have switched on.
_CONTROL = rb"%b|\x1b\[%d(?::\d*)*;(?:5|69|133|197)(?::1)?u|\x1b\[27;5;%d~"
_FIRST_KEY = re.compile(_CONTROL % (b"\x10", 112, 112))
_SECOND_KEY = re.compile(_CONTROL % (b"\x11", 113, 113))
_RELEASE = re.compile(rb"\x1b\[[\d:]+;\d+:3u")


class DetachKeys:
    """Looks for Ctrl-P and then Ctrl-Q. As with Docker, the first waits for the key after it."""

    def __init__(self) -> None:
        self.pressed = False
        self._held = b""

    def filter(self, keys: bytes) -> bytes:
        """Gives those that are the command's."""
        keys, self._held = self._held + keys, b""
        for first in _FIRST_KEY.finditer(keys):
            after = _RELEASE.sub(b"", keys[first.end() :])
            self.pressed = bool(_SECOND_KEY.match(after))
            if self.pressed or not after:
                self._held = keys[first.start() :]
                return keys[: first.start()]
        return keys


def execute(client: RunClient, command: Command) -> int:
    """Gives its status. If we are ended first, so is the command."""
    _exit_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    with client.start(command) as process, tty.raw(command.terminal):
        if command.terminal:
            tty.pass_size(process.resize)
            _follow_size(process)
        in_background(_pass_input, process, None)
        _pass_output(tty.left_plain(process) if command.terminal else process)
        return process.wait().status


def attach(client: RunClient) -> int:
    """Gives the main command's status, or 0 if we left it running."""
    terminal, keys = client.about.terminal and os.isatty(0), DetachKeys()
    _exit_on(signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    with client.attach() as process:
        signal.signal(signal.SIGINT, lambda *_: in_background(process.interrupt))
        if os.isatty(0):
            say(f"attached. {'Ctrl-P Ctrl-Q' if terminal else 'Ctrl-\\'} leaves it running")
        with tty.raw(terminal):
            if terminal:
                in_background(tty.redraw, process.resize)
                _follow_size(process)
            in_background(_pass_input, process, keys if terminal else None)
            _pass_output(process)
        if not keys.pressed:
            return process.wait().status
    tty.write_all(1, tty.PLAIN_TERMINAL)
    say(f"detached. To return: egress attach {client.about.name or client.about.run}")
    return 0


def _exit_on(*numbers: signal.Signals) -> None:
    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)


def _follow_size(process: RemoteProcess) -> None:
    signal.signal(signal.SIGWINCH, lambda *_: in_background(tty.pass_size, process.resize))


def _pass_input(process: RemoteProcess, keys: DetachKeys | None) -> None:
    with suppress(OSError):
        for data in tty.input_pieces():
            process.write(keys.filter(data) if keys else data)
            if keys and keys.pressed:
                return process.cancel()
    return process.end_input()


def _pass_output(output: Iterable[tuple[int, bytes]]) -> None:
    for descriptor, piece in output:
        try:
            tty.write_all(descriptor, piece)
        except BrokenPipeError:
            raise SystemExit(128 + signal.SIGPIPE) from None
        except OSError as error:
            raise EgressError(f"cannot write the command's output: {error.strerror}.") from None
