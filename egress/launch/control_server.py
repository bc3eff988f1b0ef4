"""Listens on a run's control socket, where `approve`, `revoke` and `watch` call."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError

from egress.errors import EgressError
from egress.gateway.control import CONTROL_SOCKET
from egress.gateway.messages import Control, ControlReply, decode, encode
from egress.threads import in_background
from egress.unix_sockets import socket_address

CALLER_SECONDS = 10
"""A caller that is stuck keeps its connection no longer than this."""
LONGEST_CALL = 2**16
_RETRY_SECONDS = 0.1
_OTHER_VERSION = "the run was started by another version of Egress. Use that one."


class ControlServer:
    def __init__(self, run_folder: Path, pass_on: Callable[[Control], ControlReply | None]) -> None:
        """`pass_on` gives the gateway's reply, or None if there is none."""
        self._path = run_folder / CONTROL_SOCKET
        self._pass_on = pass_on
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self._path) as address:
                self._listener.bind(address)
            self._listener.listen()
            self._listener.setblocking(False)
            # Closing a listener does not wake the thread that waits on it.
            self._stop, self._stopped = socket.socketpair()
        except OSError as error:
            self._listener.close()
            raise EgressError(f"cannot listen on {self._path}: {error.strerror or error}") from None

    def start(self) -> None:
        in_background(self._accept)

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        with self._stop, suppress(OSError):
            self._stop.shutdown(socket.SHUT_WR)

    def _accept(self) -> None:
        with self._listener, self._stopped, selectors.PollSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    in_background(self._serve, self._listener.accept()[0])
                except (OSError, RuntimeError):  # No file or no thread is to be had for now.
                    time.sleep(_RETRY_SECONDS)

    def _serve(self, caller: socket.socket) -> None:
        with suppress(OSError), caller, caller.makefile("rb") as calls:
            caller.settimeout(CALLER_SECONDS)
            try:
                reply = self._pass_on(decode(calls.readline(LONGEST_CALL), Control))
            except (DecodeError, UnicodeError):
                reply = ControlReply(_OTHER_VERSION)
            if reply:
                caller.sendall(encode(reply))
