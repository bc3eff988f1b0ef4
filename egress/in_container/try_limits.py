"""Goes past a container's limits, a little, and prints the name of each one that held.

usage: python -m egress.in_container.try_limits      in a container with the limits below
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

MEMORY = 48 * 2**20
PROCESSES = 16
CPUS = 0.1
BUSY_SECONDS = 0.06
CPU_STATISTICS = ("/sys/fs/cgroup/cpu.stat", "/sys/fs/cgroup/cpu/cpu.stat")


def memory_is_limited() -> bool:
    if not (child := os.fork()):
        b"x" * (3 * MEMORY)
        os._exit(0)
    return os.waitpid(child, 0)[1] != 0


def processes_are_limited() -> bool:
    children = []
    with suppress(BlockingIOError):
        for _ in range(2 * PROCESSES):
            # One that has ended counts until it is waited for.
            children.append(os.fork() or os._exit(0))
    for child in children:
        os.waitpid(child, 0)
    return len(children) < PROCESSES


def cpus_are_limited() -> bool:
    """A busy machine is slow too, so the kernel must also say that it held this back."""
    began, used = time.monotonic(), time.process_time()
    while time.process_time() - used < BUSY_SECONDS:
        pass
    is_slow = time.monotonic() - began > BUSY_SECONDS / CPUS / 2
    return is_slow and _times_throttled() != 0


def _times_throttled() -> int | None:
    for path in CPU_STATISTICS:
        with suppress(OSError):
            found = re.search(r"nr_throttled (\d+)", Path(path).read_text())
            return int(found[1]) if found else 0
    return None


if __name__ == "__main__":
    trials = {"memory": memory_is_limited, "pids": processes_are_limited, "cpus": cpus_are_limited}
    print(*(name for name, holds in trials.items() if holds()))
