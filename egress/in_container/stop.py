"""Ends commands of a live sandbox. The engine has no call for that.

usage: python -m egress.in_container.stop NAME=VALUE
       python -m egress.in_container.stop --all SECONDS
       python -m egress.in_container.stop --first SIGNAL

The first kills the command that has that variable, with all that it started. Children that cleared
it are found by parent or session. The second sends SIGTERM to all, and waits until they have ended.
The third signals the command that the engine started first, and not its children.
"""

import os
import signal
import sys
import time
from contextlib import suppress

from egress.in_container.processes import processes


def kill_command(marker: str) -> None:
    known: set[int] = set()
    # Frozen first, so that none forks away or is orphaned while the rest are found.
    while new := _family(marker, known) - known:
        known |= new
        _signal(new, signal.SIGSTOP)
    _signal(known, signal.SIGKILL)


def terminate_all(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    _signal(_commands(), signal.SIGTERM)
    # A shell that waits at its prompt ignores SIGTERM, and ends when its terminal hangs up.
    _signal({p.pid for p in processes() if p.is_at_a_prompt}, signal.SIGHUP)
    while _commands() and time.monotonic() < deadline:
        time.sleep(0.05)


def signal_first(number: int) -> None:
    started = [(p.started, p.pid) for p in processes() if not p.parent and not p.is_pause_program]
    _signal({pid for _, pid in sorted(started)[:1]}, number)


def _family(marker: str, known: set[int]) -> set[int]:
    return {p.pid for p in processes() if p.marker == marker or {p.parent, p.session} & known}


def _commands() -> set[int]:
    return {process.pid for process in processes() if not process.is_pause_program}


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


if __name__ == "__main__":
    if sys.argv[1] == "--all":
        terminate_all(float(sys.argv[2]))
    elif sys.argv[1] == "--first":
        signal_first(int(sys.argv[2]))
    else:
        kill_command(sys.argv[1])
