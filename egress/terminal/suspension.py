"""Ctrl-Z, for a run whose far side would take our silence for a lost connection."""

import signal
import threading
from collections.abc import Callable

TELLING_SECONDS = 2
"""A connection that is stuck must not keep Ctrl-Z from working."""


def tell_of_suspension(tell: Callable[[bool], None]) -> None:
    """From now on `tell` gets True just before we are suspended, and False once we go on."""

    def told(begins: bool) -> None:
        # In a thread, as the handler may have interrupted a write to the same stream.
        telling = threading.Thread(target=tell, args=(begins,), daemon=True)
        telling.start()
        telling.join(TELLING_SECONDS)

    def suspend(*_: object) -> None:
        told(True)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, suspend)
        told(False)

    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, suspend)
