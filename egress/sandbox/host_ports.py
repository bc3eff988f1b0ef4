"""Leads the gateway to ports on the host's loopback, from in_container/host_ports.py."""

import socket
from collections.abc import Iterable

from egress.in_container.relay import relay
from egress.sandbox.relay import Pipe, channels_to


def serve_host_ports(pipe: Pipe, ports: Iterable[int]) -> None:
    """In the background, until the pipe is closed. Returns once the gateway could connect.

    Only `ports` are dialled, whatever the other end asks for.
    """
    listed = {str(port): port for port in ports}

    def lead_to_server(label: str, gateway: socket.socket) -> None:
        if label in listed:
            with socket.create_connection(("localhost", listed[label])) as server:
                relay(gateway, server)

    channels_to(pipe, "relays the host's ports", lead_to_server)
