"""The workload's processes, as the helper sees them in the namespace that they share.

Under a runtime such as gVisor there is no helper, and these programs run in the workload itself.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PAUSE_PROGRAM = "/etc/egress/pause"
OWN_PYTHON = "/etc/egress/python"
IN_WORKLOAD = sys.executable.startswith(OWN_PYTHON)
MARKER = "EGRESS_COMMAND"
"""A variable with a value of its own for each command, which its children inherit."""
SHELL = re.compile(r"(.*/|-)?(ba|da|a|k|z|fi)?sh\0(-[il]+\0)?")


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int
    uid: int
    marker: str | None
    is_pause_program: bool
    is_at_a_prompt: bool
    """Whether it is a shell with no arguments that is in the foreground of its terminal."""


def processes() -> Iterator[Process]:
    """Neither the tripwire, which is process 1, nor the helper's own, nor any that has ended."""
    ours = None if IN_WORKLOAD else Path("/proc/self/ns/mnt").readlink()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int(folder.name) in (1, os.getpid()):
                continue
            # One that has ended has no namespaces.
            if (folder / "ns/mnt").readlink() != ours:
                yield _read(folder)


def enter_files_of(workload: Iterable[Process]) -> None:
    """Makes their root folder ours. All have the same, and the oldest is least likely to end."""
    oldest = min(workload, key=lambda process: process.started)
    sys.meta_path.clear()  # From here on, an import would find the workload's files.
    os.chdir(f"/proc/{oldest.pid}/root")
    os.chroot(".")


def _read(folder: Path) -> Process:
    status = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    _, parent, group, session, _, foreground = status[:6]
    variables = os.fsdecode((folder / "environ").read_bytes()).split("\0")
    marker = next((each for each in variables if each.startswith(f"{MARKER}=")), None)
    command = os.fsdecode((folder / "cmdline").read_bytes())
    at_prompt = group == foreground and bool(SHELL.fullmatch(command))
    is_pause_program = command == f"{PAUSE_PROGRAM}\0"
    uid = int((folder / "status").read_bytes().partition(b"\nUid:")[2].split()[0])
    numbers = int(folder.name), int(parent), int(session), int(status[19]), uid
    return Process(*numbers, marker, is_pause_program, at_prompt)
