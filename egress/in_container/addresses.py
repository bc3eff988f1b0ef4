"""Gives the gateway its spare addresses, drops every capability, and becomes the gateway.

usage: python -m egress.in_container.addresses UID:GID ADDRESS SPARES COMMAND...

The SPARES addresses that follow ADDRESS are added to the interface that has it.
"""

import os
import socket
import sys

from egress.in_container import netlink
from egress.in_container.privileges import become


def following(address: str, count: int) -> list[str]:
    first = int.from_bytes(socket.inet_aton(address))
    return [socket.inet_ntoa((first + step).to_bytes(4)) for step in range(1, count + 1)]


def _interface_with(address: str) -> int:
    for index, name in socket.if_nameindex():
        if netlink.address_of(name) == address:
            return index
    raise SystemExit(f"no interface has the address {address}")


def main(user: str, address: str, spares: str, *command: str) -> None:
    link = _interface_with(address)
    for spare in following(address, int(spares)):
        netlink.add_address(link, spare)
    become(*map(int, user.split(":")))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
