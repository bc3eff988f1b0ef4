"""The host's end of in_container/pod_check.py."""

import json
import queue
import threading
from contextlib import suppress
from typing import Any

from egress.backends.kubernetes.streams import Streams
from egress.errors import EgressError
from egress.threads import in_background

BEAT_SECONDS = 5
ANSWER_SECONDS = 60


class Checker:
    """Its container lives for as long as this is open, and this process can reach it."""

    def __init__(self, role: str, streams: Streams) -> None:
        self._role, self._streams = role, streams
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = threading.Event()
        in_background(self._listen)
        in_background(self._beat)

    def send(self, *call: object) -> None:
        with suppress(OSError):  # `answer` tells of it.
            self._streams.write(json.dumps(call).encode() + b"\n")

    def answer(self) -> Any:
        with suppress(queue.Empty, ValueError):
            return json.loads(self._answers.get(timeout=ANSWER_SECONDS))
        said = self._streams.last_error
        raise EgressError(
            f"nothing was run, as the self-check in the {self._role}'s pod gave no answer"
            + (f" ({said})." if said else ".")
        )

    def ask(self, *call: object) -> Any:
        self.send(*call)
        return self.answer()

    def close(self) -> None:
        self._closed.set()
        self._streams.close()

    def _listen(self) -> None:
        for line in self._streams.lines():
            self._answers.put(line)
        self._answers.put(b"")
        self.close()

    def _beat(self) -> None:
        with suppress(OSError):
            while not self._closed.wait(BEAT_SECONDS):
                self._streams.write(b"\n")
