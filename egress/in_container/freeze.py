"""Stops the workload's processes until its input closes, where the engine cannot pause them.

usage: python -m egress.in_container.freeze

It prints a line once all have been stopped. Those that were stopped before stay so.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from egress.in_container.processes import processes


def main() -> None:
    seen: set[int] = set()
    stopped: list[int] = []
    try:
        # Parents go first and come back last, so that no shell sees a job of its own stop.
        while new := sorted((p.started, p.pid) for p in processes() if p.pid not in seen):
            for _, pid in new:
                seen.add(pid)
                with suppress(OSError):
                    if (
                        Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
                        != b"T"
                    ):
                        os.kill(pid, signal.SIGSTOP)
                        stopped.append(pid)
        print(flush=True)
        sys.stdin.read()
    finally:
        for pid in reversed(stopped):
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)


if __name__ == "__main__":
    main()
