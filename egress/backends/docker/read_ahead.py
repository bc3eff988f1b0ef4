"""Takes the end of a process's output from the engine in time, however slowly it is read.

Two seconds after a process has exited, the engine drops what it could not yet pass on, and says
nothing. Until the exit a slow reader still holds the process back, as in any pipe.
"""

import queue
import threading
import time
from collections.abc import Iterable, Iterator

from egress.backends.docker.engine import DockerEngine

LOOK_SECONDS = 0.25
"""Well within the engine's two seconds."""
USUAL_BYTES = 2**18
TAIL_BYTES = 4 * 2**20
"""More than the pipes and buffers between a process and us hold."""
MOST_BYTES = 64 * 2**20
"""A child that outlives the process may go on writing."""
PIECE_OVERHEAD = 100

Piece = tuple[int, bytes]


def read_ahead(engine: DockerEngine, pieces: Iterable[Piece], path: str) -> Iterator[Piece]:
    """`path` names the process to the engine, as for `is_surely_running`."""
    waiting: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
    taken, taken_bytes, left = threading.Event(), 0, False

    def read() -> None:
        read_bytes, room, look_at = 0, USUAL_BYTES, 0.0
        try:
            for piece in pieces:
                waiting.put(piece)
                read_bytes += len(piece[1]) + PIECE_OVERHEAD
                while not left and (ahead := read_bytes - taken_bytes) > room:
                    if time.monotonic() >= look_at:
                        room = USUAL_BYTES
                        if not engine.is_surely_running(path):
                            room = min(ahead + TAIL_BYTES, MOST_BYTES)
                        look_at = time.monotonic() + LOOK_SECONDS
                    else:
                        taken.wait(LOOK_SECONDS)
                        taken.clear()
                if left:
                    return
        finally:
            waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while piece := waiting.get():
            taken_bytes += len(piece[1]) + PIECE_OVERHEAD
            taken.set()
            yield piece
    finally:
        left = True
