"""Leads the host's channels to the workload's loopback, for published ports.

usage: python -m egress.in_container.loopback

It runs in the workload's network namespace. A channel's label is a port. Its first byte back says
whether a server took the connection, and the rest is relayed unread. This program has no port that
the workload could reach, and opens no channel. It exits when its input closes.
"""

import os
import socket
from contextlib import suppress

from egress.in_container.relay import NO, YES, channels_to_host, relay

LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
CONNECT_SECONDS = 30
"""On loopback only a server whose queue is full keeps a client waiting."""


def connect(port: int) -> socket.socket | None:
    """To whichever address has a server. Vite listens on ::1 alone."""
    for family, address in LOOPBACK.items():
        with suppress(OSError):  # The kernel may have no IPv6.
            server = socket.socket(family)
            server.settimeout(CONNECT_SECONDS)
            if server.connect_ex((address, port)) == 0:
                server.settimeout(None)
                return server
            server.close()
    return None


def lead_to_server(label: str, host: socket.socket) -> None:
    if server := connect(int(label)):
        with server:
            host.sendall(YES)
            relay(host, server)
    else:
        host.sendall(NO)


if __name__ == "__main__":
    channels_to_host(lead_to_server).serve()
    os._exit(0)  # A thread may hold the lock of standard output, which Python would wait for.
