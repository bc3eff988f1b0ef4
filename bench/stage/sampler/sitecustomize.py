"""Samples the gateway's stacks by CPU time. Python runs this file if PYTHONPATH names its folder.

SIGUSR1 writes the samples so far to TMPDIR, and starts afresh.
"""

import atexit
import json
import os
import signal
import sys
import threading
from collections import Counter
from pathlib import Path
from types import FrameType

INTERVAL = 0.001
stacks: Counter[str] = Counter()


def _sample(_: int, own: FrameType | None) -> None:
    frames = sys._current_frames() | {threading.get_ident(): own}
    for frame in frames.values():
        stack = []
        while frame:
            stack.append(f"{frame.f_code.co_filename}:{frame.f_code.co_name}")
            frame = frame.f_back
        stacks["\n".join(stack)] += 1


def _write(*_: object) -> None:
    path = Path(os.environ["TMPDIR"], "samples.part")
    path.write_text(json.dumps(dict(stacks)))
    path.rename(path.with_suffix(".json"))
    stacks.clear()


if "egress.addons.engine" in sys.orig_argv:
    signal.signal(signal.SIGPROF, _sample)
    signal.signal(signal.SIGUSR1, _write)
    signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
    atexit.register(signal.setitimer, signal.ITIMER_PROF, 0)
