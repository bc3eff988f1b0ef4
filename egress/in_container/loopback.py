"""Hands the host new sockets that belong to the workload's network namespace.

usage: python -m egress.in_container.loopback SOCKET

Whoever connects at SOCKET is sent an unconnected TCP socket for IPv4, and one for IPv6 if the
kernel has it. With them the host reaches the workload's loopback. This program reads nothing that
the workload wrote, and has no port that the workload could reach.

It prints `ready` once it listens, and exits when its input closes.
"""

import select
import socket
import sys
from contextlib import ExitStack, suppress

FAMILIES = (socket.AF_INET, socket.AF_INET6)
BACKLOG = 1024


def hand_over(host: socket.socket) -> None:
    with ExitStack() as made:
        descriptors = []
        for family in FAMILIES:
            with suppress(OSError):
                descriptors.append(made.enter_context(socket.socket(family)).fileno())
        socket.send_fds(host, [b"."], descriptors)


def main(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen(BACKLOG)
        print("ready", flush=True)
        while 0 not in select.select([0, listener.fileno()], [], [])[0]:
            with suppress(OSError), listener.accept()[0] as host:
                hand_over(host)


if __name__ == "__main__":
    main(*sys.argv[1:])
