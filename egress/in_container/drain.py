"""Lets a process that a command left in the background go on printing.

usage: python -m egress.in_container.drain

The engine closes a command's output pipes two seconds after the command has exited, and whatever
writes to them next dies of SIGPIPE. So this opens them too while the command runs, and once the
command is over, reads and drops what comes. Its input has a line `begin MARKER` and a line
`end MARKER` for each command. It exits when its input closes.
"""

import os
import select
import stat
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from egress.in_container.processes import Process, processes
from egress.in_container.tripwire.program import OWN_UID

LOOK_SECONDS = 0.25
"""Well within the engine's two seconds. Most commands are over before the first look."""


class Drain:
    def __init__(self) -> None:
        self._running: dict[str, int] = {}
        """The commands' markers, each with the number of its pipes that have been found."""
        self._held: defaultdict[str | None, list[int]] = defaultdict(list)
        self._inodes: dict[int, int] = {}
        self._poll = select.poll()

    def serve(self) -> None:
        self._poll.register(0, select.POLLIN)
        unread, look_at = b"", 0.0
        while True:
            looking = any(found < 2 for found in self._running.values())
            if looking and time.monotonic() >= look_at:
                self._hold_pipes()
            if not looking or time.monotonic() >= look_at:
                look_at = time.monotonic() + LOOK_SECONDS
            for descriptor, _ in self._poll.poll(LOOK_SECONDS * 1000 if looking else None):
                if descriptor:
                    self._drop_output(descriptor)
                elif data := os.read(0, 4096):
                    *lines, unread = (unread + data).split(b"\n")
                    for line in lines:
                        self._obey(*line.decode().split())
                    if not looking:
                        look_at = time.monotonic() + LOOK_SECONDS
                else:
                    return

    def _obey(self, word: str, marker: str) -> None:
        if word == "begin":
            self._running[marker] = 0
            return
        self._running.pop(marker, None)
        for descriptor in self._held.pop(marker, []) + self._held.pop(None, []):
            self._poll.register(descriptor, select.POLLIN)

    def _drop_output(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            if not os.read(descriptor, 2**16):
                self._poll.unregister(descriptor)
                del self._inodes[descriptor]
                os.close(descriptor)

    def _hold_pipes(self) -> None:
        # Twice, as one look misses a reader that is forked meanwhile. Held, that pipe would keep
        # its writer from SIGPIPE, and the command from ending.
        earlier = _pipes_read_by_nobody_inside()
        for inode, writers in _pipes_read_by_nobody_inside().items():
            if inode not in earlier:
                continue
            markers = [p.marker for p, _ in writers if p.marker in self._running]
            # A process that cleared its variables is known by having lost its parent.
            orphaned = not any(p.marker or p.parent == 0 for p, _ in writers)
            if inode in self._inodes.values() or not (markers or orphaned):
                continue
            if (descriptor := _open_reader(writers[0][1], inode)) is not None:
                self._inodes[descriptor] = inode
                self._held[marker := markers[0] if markers else None].append(descriptor)
                if marker:
                    self._running[marker] += 1


def _pipes_read_by_nobody_inside() -> dict[int, list[tuple[Process, Path]]]:
    writers, read = defaultdict(list), set()
    for process in processes():
        with suppress(OSError):
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(OSError):
                    if (target := str(link.readlink())).startswith("pipe:["):
                        # The link's own mode tells how the descriptor was opened.
                        if link.lstat().st_mode & stat.S_IRUSR:
                            read.add(int(target[6:-1]))
                        else:
                            writers[int(target[6:-1])].append((process, link))
    return {inode: each for inode, each in writers.items() if inode not in read}


def _open_reader(link: Path, inode: int) -> int | None:
    """Only of a pipe that has a reader outside: `yes | head` must still get its SIGPIPE."""
    with suppress(OSError):
        # O_PATH opens nothing, whatever the process has put under that number meanwhile.
        pinned = os.open(link, os.O_PATH)
        try:
            found, same = os.fstat(pinned), f"/proc/self/fd/{pinned}"
            if stat.S_ISFIFO(found.st_mode) and found.st_ino == inode and _has_reader(same):
                return os.open(same, os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(pinned)
    return None


def _has_reader(pipe: str) -> bool:
    writer, poll = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), select.poll()
    try:
        poll.register(writer, select.POLLERR)
        return not poll.poll(0)
    finally:
        os.close(writer)


if __name__ == "__main__":
    # The kernel checks the real and the saved id of a signal's target, so a workload that is root
    # cannot end this with `pkill python`.
    os.setresuid(OWN_UID, 0, OWN_UID)
    print("ready", flush=True)
    Drain().serve()
