"""The host's end of a program that relays ports over its standard streams."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from egress.errors import EgressError
from egress.in_container.channels import Channels, Opened
from egress.in_container.relay import GREETING, YES, allow_enough_files
from egress.threads import in_background

READY_SECONDS = 300
"""A program starts at once, but on a machine that starts many sandboxes at a time."""


class Pipe(Protocol):
    """A back end's way to a running program's standard streams."""

    def output(self) -> Iterable[bytes]:
        """Its standard output, in pieces, until it ends or the pipe is closed."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None:
        """Closes its input, which ends it. It may be called twice."""

    @property
    def last_error(self) -> str:
        """The last line of its standard error."""


def channels_to(pipe: Pipe, purpose: str, on_open: Opened | None = None) -> Channels:
    """Returns once the program is ready. If it never is, the pipe is closed."""
    allow_enough_files()
    channels = Channels(pipe.output(), pipe.write, on_open)
    in_background(_serve, channels, pipe.close)
    with suppress(OSError), channels.open(GREETING) as program:
        program.settimeout(READY_SECONDS)
        if program.recv(1) == YES:
            return channels
    pipe.close()
    raise EgressError(f"the program that {purpose} did not start. {pipe.last_error}".strip())


def _serve(channels: Channels, close: Callable[[], None]) -> None:
    try:
        channels.serve()
    finally:
        close()
