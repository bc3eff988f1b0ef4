"""The host's end of the process that runs a policy's `addons`."""

import queue
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from egress.errors import EgressError
from egress.gateway.messages import ADDONS_LOADED, Script, encode

LOAD_SECONDS = 300
DONE_SECONDS = 2
LONGEST_PRINTED = 2000


def printable(text: str) -> str:
    """What a script or a command prints must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:LONGEST_PRINTED])


class AddonsProcess:
    def __init__(
        self, lines: Iterable[bytes], write: Callable[[bytes], None], last_error: Callable[[], str]
    ) -> None:
        self._lines, self._write, self._last_error = lines, write, last_error
        self._loaded: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._listener: threading.Thread | None = None

    def load(self, scripts: list[Script], notify: Callable[[str], None]) -> None:
        """Once the gateway listens. `notify` gets what the scripts print, from now on."""
        self._listener = threading.Thread(target=self._listen, args=(notify,), daemon=True)
        self._listener.start()
        with suppress(OSError):
            self._write(encode(scripts))
        try:
            if not self._loaded.get(timeout=LOAD_SECONDS):
                raise EgressError(printable(self._last_error()) or "the addons' process died.")
        except queue.Empty:
            raise EgressError(f"the addons did not load within {LOAD_SECONDS} seconds.") from None

    def await_done(self) -> None:
        """Once the gateway has gone, the scripts get their `done` hook and their process ends."""
        if self._listener:
            self._listener.join(DONE_SECONDS)

    def _listen(self, notify: Callable[[str], None]) -> None:
        for line in self._lines:
            if (text := line.decode(errors="replace").rstrip()) == ADDONS_LOADED:
                self._loaded.put(True)
            elif text:
                with suppress(Exception):  # A script that prints must never wait for a reader.
                    notify(f"addon: {printable(text)}")
        self._loaded.put(False)
