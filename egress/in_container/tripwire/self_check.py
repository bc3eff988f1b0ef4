"""Proves, before the tripwire changes anything, that the network by itself contains a workload."""

import socket
import struct
import time

from egress.in_container import netlink
from egress.in_container.addresses import following

ETHERNET_ARP = 0x0806
PATIENCE = 120
FAILURES = {
    "one_network": "the sandbox is on more than one network",
    "no_route_out": "the sandbox's network has a route to the outside",
    "gateway_answers": "the gateway does not answer on the sandbox's network",
    "host_unreachable": "the host has an address on the sandbox's network",
    "no_ipv6": "the sandbox's network has IPv6, on which the host has an address",
}


def interfaces() -> list[str]:
    """Those with an address. Some kernels put idle tunnel devices in every namespace."""
    return [name for _, name in socket.if_nameindex() if name != "lo" and netlink.address_of(name)]


def routes() -> list[tuple[str, int, str | None]]:
    """Each IPv4 route's network, prefix length and router."""
    with open("/proc/net/route") as table:  # noqa: PTH123 (pathlib is slow to import)
        rows = [[int(row.split()[i], 16) for i in (1, 7, 2)] for row in list(table)[1:]]
    return [(_dotted(n), mask.bit_count(), _dotted(via) if via else None) for n, mask, via in rows]


def check(gateway: str) -> dict[str, bool]:
    found, table = interfaces(), routes()
    subnets = [network for network, _, router in table if router is None]
    if len(found) != 1 or len(subnets) != 1:
        return {"one_network": False}
    # Docker keeps a subnet's first address for the bridge. Older engines route there even when
    # it is not assigned, so a route counts only if its router answers.
    (bridge,) = following(subnets[0], 1)
    routers = {router for _, _, router in table if router}
    answers = _ask_who_has(found[0], [bridge, *routers], gateway)
    return {
        "one_network": True,
        "gateway_answers": gateway in answers,
        "host_unreachable": bridge not in answers,
        "no_route_out": not routers & answers and not _has_ipv6_router(),
        "no_ipv6": not _has_ipv6(found[0]),
    }


def _dotted(number: int) -> str:
    return socket.inet_ntoa(struct.pack("I", number))


def _has_ipv6(interface: str) -> bool:
    """A bridge has a link-local address even if it is given none, so any IPv6 leads to the host."""
    try:
        with open(f"/proc/sys/net/ipv6/conf/{interface}/disable_ipv6") as setting:  # noqa: PTH123
            return not int(setting.read())
    except FileNotFoundError:
        return False


def _has_ipv6_router() -> bool:
    try:
        with open("/proc/net/ipv6_route") as table:  # noqa: PTH123
            return any(int(row.split()[4], 16) for row in table)
    except FileNotFoundError:
        return False


def _ask_who_has(interface: str, others: list[str], gateway: str) -> set[str]:
    """The gateway is the control: the bridge is nearer and is asked first, so once the gateway
    has answered twice, the bridge's silence means that it has no address."""
    answers: list[str] = []
    deadline = time.monotonic() + PATIENCE
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETHERNET_ARP)) as wire:
        wire.bind((interface, ETHERNET_ARP))
        wire.settimeout(0.02)
        sender = wire.getsockname()[4] + socket.inet_aton(netlink.address_of(interface) or "")
        question = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + sender + bytes(6)
        while answers.count(gateway) < 2 and time.monotonic() < deadline:
            for address in (*others, gateway):
                everyone = (interface, ETHERNET_ARP, 0, 0, b"\xff" * 6)
                wire.sendto(question + socket.inet_aton(address), everyone)
            try:
                while True:
                    if (message := wire.recv(64))[6:8] == b"\0\2":
                        answers.append(socket.inet_ntoa(message[14:18]))
            except TimeoutError:
                continue
    return set(answers)
