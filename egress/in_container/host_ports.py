"""Leads the gateway's connections to the host, for `sandbox.host_ports`.

usage: python -m egress.in_container.host_ports FOLDER PORT...

It listens on one Unix socket in FOLDER for each PORT. Each connection becomes a channel whose label
is that port. It exits when its input closes.
"""

import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from threading import Semaphore, Thread

from egress.in_container.channels import MOST_CHANNELS, Channels
from egress.in_container.relay import accepted, channels_to_host, relay

MOST_CONNECTIONS = MOST_CHANNELS * 3 // 4
"""More wait their turn. The rest is for channels that have ended here, but not yet at the host."""


def socket_paths(folder: str, ports: Iterable[int]) -> dict[int, str]:
    """As the gateway is told them, in `Network.host_ports`."""
    return {port: f"{folder}/port-{port}.sock" for port in ports}


def _accept(listener: socket.socket, port: int, channels: Channels, turns: Semaphore) -> None:
    def lead_to_host(gateway: socket.socket) -> None:
        with gateway, suppress(OSError), channels.open(str(port)) as host:
            relay(gateway, host)
        turns.release()

    for gateway in accepted(listener):
        turns.acquire()
        Thread(target=lead_to_host, args=(gateway,), daemon=True).start()


def main(folder: str, *ports: str) -> None:
    channels, turns = channels_to_host(), Semaphore(MOST_CONNECTIONS)
    for port, path in socket_paths(folder, map(int, ports)).items():
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        Thread(target=_accept, args=(listener, port, channels, turns), daemon=True).start()
    channels.serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # A thread may hold the lock of standard output, which Python would wait for.
