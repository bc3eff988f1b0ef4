"""How Egress speaks for itself: on standard error, apart from a command's or workload's output."""

import sys
from contextlib import suppress


def say(text: str) -> None:
    """Never fails: a closed terminal must not end a run."""
    if sys.stderr:
        # While a workload has the terminal, a newline alone does not go back to the margin.
        newline = "\r\n" if sys.stderr.isatty() else "\n"
        with suppress(OSError):
            sys.stderr.write(f"egress: {text}\n".replace("\n", newline))
            sys.stderr.flush()
