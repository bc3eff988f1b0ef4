"""Keeps the relay's container, and so the pod, for as long as the relay lives.

usage: python -m egress.in_container.pod.hold VOLUME

The relay is not the container's own process, whose output the cluster would keep in a log.
SIGTERM means that the pod is being taken away, which the relay is told with one byte.

A relay says when the volume holds work that the host lacks. If it ends then, the pod stays for a
while, with no workload, so that another relay can fetch that. A new relay ends the one before it.
"""

import select
import signal
import socket
import sys
from contextlib import suppress

from egress.in_container.pod import layout
from egress.in_container.pod.messages import HAS_WORK, POD_IS_GOING

START_SECONDS = 300


class Hold:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._relay: socket.socket | None = None
        self._has_work = False

    def keep(self) -> None:
        is_wanted = self._await_relay(START_SECONDS)
        while is_wanted:
            self._follow_relay()
            is_wanted = self._has_work and self._await_relay(layout.KEPT_SECONDS)

    def hear_sigterm(self, *_: object) -> None:
        if self._relay:
            with suppress(OSError):
                self._relay.send(POD_IS_GOING)
        elif not self._has_work:
            sys.exit()

    def _await_relay(self, seconds: float) -> bool:
        return bool(select.select([self._listener], [], [], seconds)[0])

    def _follow_relay(self) -> None:
        """Until it ends, or until the next one comes."""
        self._relay = relay = self._listener.accept()[0]
        with relay, suppress(OSError):
            while relay in select.select([relay, self._listener], [], [])[0]:
                if not (said := relay.recv(1)):
                    break
                self._has_work = said == HAS_WORK
        self._relay = None


def main(volume: str) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        hold = Hold(listener)
        signal.signal(signal.SIGTERM, hold.hear_sigterm)
        listener.bind(f"{volume}/{layout.HOLDS_SOCKET}")
        listener.listen()
        hold.keep()


if __name__ == "__main__":
    main(*sys.argv[1:])
