"""Keeps secrets off the gateway's standard streams, which an engine may store for others."""

import os
import sys
import threading
from contextlib import suppress

from egress.gateway.run_state import kind_and_place

_INPUT, _OUTPUT, _ERROR = range(3)


def take_streams() -> tuple[int, int]:
    """Gives the input and the output to the caller alone.

    Whatever else is printed from now on, by a library or by Python, is dropped, as it could quote
    a secret. An error that nothing caught is told by its kind and place.
    """
    incoming, outgoing, errors = map(os.dup, (_INPUT, _OUTPUT, _ERROR))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (_INPUT, _OUTPUT, _ERROR):
        os.dup2(nowhere, stream)
    os.close(nowhere)

    def tell(error: BaseException | None) -> None:
        if error:
            with suppress(OSError):
                os.write(errors, f"Traceback withheld: {kind_and_place(error)}\n".encode())

    sys.excepthook = lambda _, error, __: tell(error)
    sys.unraisablehook = lambda unraisable: tell(unraisable.exc_value)
    threading.excepthook = lambda uncaught: tell(uncaught.exc_value)
    return incoming, outgoing
