"""The workload's processes, as the helper sees them in the namespace that they share."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PAUSE_PROGRAM = "/etc/egress/pause"
MARKER = "EGRESS_COMMAND"
"""A variable with a value of its own for each command, which its children inherit."""


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    marker: str | None
    is_pause_program: bool


def processes() -> Iterator[Process]:
    """Neither the tripwire, which is process 1, nor the helper's own, nor any that has ended."""
    ours = Path("/proc/self/ns/mnt").readlink()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if folder.name != "1" and (folder / "ns/mnt").readlink() != ours:
                yield _read(folder)


def _read(folder: Path) -> Process:
    _, parent, _, session = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:4]
    variables = os.fsdecode((folder / "environ").read_bytes()).split("\0")
    marker = next((each for each in variables if each.startswith(f"{MARKER}=")), None)
    is_pause_program = (folder / "cmdline").read_bytes() == f"{PAUSE_PROGRAM}\0".encode()
    return Process(int(folder.name), int(parent), int(session), marker, is_pause_program)
