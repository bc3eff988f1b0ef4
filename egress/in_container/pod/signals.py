"""Stopping and killing the workload's processes, for process 1 of their namespace.

It has their user's rights and no more, so it goes by what /proc shows of any process.
"""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from egress.in_container.processes import MARKER, SHELL

PAUSE_SECONDS = 10


class _Process(NamedTuple):
    state: bytes
    parent: int
    session: int
    is_in_foreground: bool


def count() -> int:
    return len(_others())


def terminate_all() -> None:
    _send(others := _others(), signal.SIGTERM)
    # A shell that waits at its prompt ignores SIGTERM, and ends when its terminal hangs up.
    in_front = (pid for pid, process in others.items() if process.is_in_foreground)
    _send((pid for pid in in_front if SHELL.fullmatch(_read(pid, "cmdline"))), signal.SIGHUP)


def kill_command(first: int | None, marker: str) -> None:
    """With all that it started. Children that cleared the marker are found by parent or session."""
    known: set[int] = set()

    def belongs(pid: int, process: _Process) -> bool:
        if pid == first or {process.parent, process.session} & known:
            return True
        return f"{MARKER}={marker}" in _read(pid, "environ").split("\0")

    # Frozen first, so that none forks away or is orphaned while the rest are found.
    while new := {pid for pid, p in _others().items() if pid not in known and belongs(pid, p)}:
        known |= new
        _send(new, signal.SIGSTOP)
    _send(known, signal.SIGKILL)


def pause(stopped: list[int]) -> bool:
    """Adds those that it stops to `stopped`. False if some would not keep still.

    Parents go first, or a shell would see its job stop and take the terminal from it.
    """
    deadline = time.monotonic() + PAUSE_SECONDS
    while time.monotonic() < deadline:
        others, told = _others(), set(stopped)
        moving = {pid for pid, process in others.items() if process.state not in b"Tt"}
        # One that waits for its child after vfork stops only when the child has gone on.
        moving -= {pid for pid in told & moving if others[pid].state in b"DZ"}
        if not moving:
            return True
        due = [pid for pid in moving if others[pid].parent not in moving]
        stopped += [pid for pid in due if pid not in told]
        _send(due, signal.SIGSTOP)
        time.sleep(0.002)
    return False


def resume(stopped: list[int]) -> None:
    _send(reversed(stopped), signal.SIGCONT)
    stopped.clear()


def _others() -> dict[int, _Process]:
    """Without those that have ended."""
    found = {}
    for pid in (int(each.name) for each in Path("/proc").glob("[0-9]*") if each.name != "1"):
        if fields := os.fsencode(_read(pid, "stat")).rpartition(b")")[2].split():
            state, parent, group, session, _, foreground = fields[:6]
            has_threads = int(fields[17]) > 1
            if state not in b"ZX" or has_threads:
                found[pid] = _Process(state, int(parent), int(session), group == foreground)
    return found


def _read(pid: int, name: str) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    return ""


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
