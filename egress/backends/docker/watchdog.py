"""Keeps a run's limits while the process that holds the run is suspended, as by Ctrl-Z.

usage: python -m egress.backends.docker.watchdog VERDICT_FILE

It runs in a session of its own. Its input is one line, the run's `Watched`, and then a byte every
half second. While those bytes stay away it watches the limits, and if it ends the workload it first
writes why in VERDICT_FILE. It exits when its input closes.

Every run starts one and few need it, so it imports next to nothing until then.
"""

import os
import select
import sys

BEAT_SECONDS = 0.5
SILENCE_SECONDS = 2


def main(verdict_file: str) -> None:
    watched = b""
    while b"\n" not in watched:
        if not (piece := os.read(0, 65536)):
            return
        watched += piece
    while True:
        if not _beats(SILENCE_SECONDS):
            _take_over(watched.partition(b"\n")[0], verdict_file)
        if not os.read(0, 65536):
            return


def _beats(seconds: float) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _take_over(watched: bytes, verdict_file: str) -> None:
    """Until the beats are back."""
    import threading
    from contextlib import suppress
    from pathlib import Path

    import msgspec

    from egress.backends.docker.engine import DockerEngine
    from egress.backends.docker.limits import LimitWatch, Watched
    from egress.sandbox.commands import GRACE_SECONDS

    over, verdict = threading.Event(), Path(verdict_file)

    def decide(outcome: str, message: str) -> bool:
        if over.is_set():
            return False
        over.set()
        # As a link's target, which is written in one step.
        with suppress(OSError):
            verdict.symlink_to(f"{outcome} {message}")
        return True

    limits = LimitWatch(DockerEngine(), msgspec.json.decode(watched, type=Watched), over, decide)
    limits.start(at_once=True)
    while not _beats(BEAT_SECONDS):
        if over.is_set() and not _beats(GRACE_SECONDS + 1):
            limits.kill()  # Compose may have started another service.
    over.set()
    limits.sizes.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
