"""Keeps the relay's container, and so the pod, for as long as the relay lives.

usage: python -m egress.in_container.pod.hold VOLUME

The relay is not the container's own process, whose output the cluster would keep in a log.
SIGTERM means that the pod is being taken away, which the relay is told with one byte.
"""

import signal
import socket
import sys
from contextlib import suppress

from egress.in_container.pod import layout

START_SECONDS = 300


def main(volume: str) -> None:
    with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        listener.settimeout(START_SECONDS)
        listener.bind(f"{volume}/{layout.HOLDS_SOCKET}")
        listener.listen()
        relay = listener.accept()[0]
        signal.signal(signal.SIGTERM, lambda *_: relay.send(b"."))
        relay.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
