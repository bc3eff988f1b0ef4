"""Leads the gateway to a port on the host's loopback, through a Unix socket of its own."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

from egress.sandbox.relay import accepted, hang_up, relay
from egress.unix_sockets import socket_address


class HostPort:
    def __init__(self, port: int, folder: Path) -> None:
        self.port = port
        self.name = f"port-{port}.sock"
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_address(folder / self.name) as address:
            self._listener.bind(address)
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        for gateway in accepted(self._listener):
            threading.Thread(target=self._relay, args=(gateway,), daemon=True).start()

    def _relay(self, gateway: socket.socket) -> None:
        with (
            gateway,
            suppress(OSError),
            socket.create_connection(("localhost", self.port)) as server,
        ):
            relay(gateway, server)
