"""`--detach`: the process that holds a run goes on with no terminal."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from egress.errors import STATUS

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def fork_to_background() -> Callable[[Path | None], None]:
    """Forks, so call it before any thread starts. Only the child returns.

    The parent exits when the child calls what this gives, or else with the child's status. That
    call takes the file in which the child's standard error is then kept.
    """
    told, tell = os.pipe()
    if child := os.fork():
        os.close(tell)
        for number in ENDING_SIGNALS:
            signal.signal(number, lambda number, _: os.kill(child, number))
        if os.read(told, 1):
            os._exit(0)  # What we had begun is the child's to finish.
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(status if status >= 0 else STATUS["failed"])
    os.close(told)

    def detach(notices: Path | None) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        kept = os.open(notices, os.O_WRONLY | os.O_CREAT, 0o600) if notices else nowhere
        for descriptor, place in enumerate((nowhere, nowhere, kept)):
            os.dup2(place, descriptor)
        for descriptor in _inherited():
            os.dup2(nowhere, descriptor, inheritable=False)
        with suppress(BrokenPipeError):
            os.write(tell, b"!")

    return detach


def _inherited() -> Iterator[int]:
    """A pipe or a lock of the caller's would be held for days. Python's own are not inheritable."""
    for entry in list(Path("/dev/fd").iterdir()):
        with suppress(OSError):  # It was the listing's own.
            if (descriptor := int(entry.name)) > 2 and os.get_inheritable(descriptor):
                yield descriptor
