"""The tripwire: owns the namespaces that the workload joins, and reports what misses the gateway.

usage: python -m egress.in_container.tripwire.program GATEWAY SPARES SOCKET [--attached]

It prints the self-check as one JSON line, then `armed` once the gateway has taken its connection
at SOCKET. It exits when that closes, and as it is process 1, the workload dies with it.
With --attached it also exits when its input closes, and answers a line there with `flushed`.

It starts as root with /dev/net/tun and CAPABILITIES, and keeps none of them.
"""

import binascii
import ctypes
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
import time
from contextlib import suppress

from egress.in_container import netlink
from egress.in_container.addresses import following
from egress.in_container.privileges import become
from egress.in_container.tripwire import datagrams, filters, packets, self_check
from egress.in_container.tripwire.folding import ELSEWHERE, FloodCounter

CAPABILITIES = ("NET_ADMIN", "NET_RAW", "DAC_OVERRIDE", "SETUID", "SETGID", "SETPCAP")
NEEDS = (
    "It needs four kernel modules: run `sudo modprobe -a tun sch_ingress cls_bpf act_mirred`, "
    "or use a kernel that has them"
)
OWN_UID = 61001
DEVICE = "tripwire"
OWN_IPV6 = "fd45:6772:6573::2"
TUNSETIFF, TUN_WITHOUT_PREFIX, SO_ATTACH_FILTER = 0x400454CA, 0x1001, 26
PATIENCE = 300
QUEUE = 10_000
"""Packets that may wait to be read. The kernel drops any more, and only their number is known."""


def divert_strays(interface: str, gateway: list[str]) -> int:
    """Leads all but TCP and DNS for the gateway into a TUN device, and gives its descriptor."""
    tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), TUN_WITHOUT_PREFIX))
    wire, network = socket.if_nametoindex(DEVICE), socket.if_nametoindex(interface)
    netlink.bring_up(wire, QUEUE)
    for address, bits, _ in self_check.routes():
        netlink.delete_route(address, bits)
    for address in gateway:
        netlink.add_route(network, address, 32)
    netlink.add_route(wire, "0.0.0.0", 0)
    # A socket bound to the interface, and a broadcast, would pass by the default route.
    netlink.add_route(network, "0.0.0.0", 0, via=gateway[0], metric=1000)
    netlink.divert(network, filters.strays(gateway[0], gateway[-1]), to=wire)
    families = [socket.AF_INET]
    try:
        netlink.add_address(wire, OWN_IPV6)
    except OSError:
        pass  # No IPv6 here, so such a socket fails before it makes a packet.
    else:
        netlink.add_route(wire, "::", 0)
        families.append(socket.AF_INET6)
    for family in families:
        # Without nf_tables the packet itself comes to us, and only the sender's error is lost.
        with suppress(OSError):
            datagrams.refuse(family, wire, gateway[0])
    return tun


def watch_closed_ports(interface: str) -> socket.socket:
    resets = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
    program = filters.closed_ports()
    memory = ctypes.create_string_buffer(program)
    where = struct.pack("HP", len(program) // 8, ctypes.addressof(memory))
    resets.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, where)
    resets.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    resets.bind((interface, filters.IPV4))
    return resets


def connect(path: str, inputs: list[int]) -> socket.socket:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and not select.select(inputs, [], [], 0.01)[0]:
        channel = socket.socket(socket.AF_UNIX)
        if channel.connect_ex(path) == 0:
            return channel
        channel.close()
    raise SystemExit(f"the gateway never listened at {path}")


class Tripwire:
    def __init__(self, tun: int, resets: socket.socket, channel: socket.socket) -> None:
        self._tun, self._resets, self._channel = tun, resets, channel
        self._flood = FloodCounter()
        self._dropped = 0

    def watch(self, inputs: list[int]) -> None:
        sources = [self._tun, self._resets.fileno(), self._channel.fileno(), *inputs]
        period_ends = time.monotonic() + 1
        while True:
            ready = select.select(sources, [], [], 1)[0]
            self._drain()
            if self._channel.fileno() in ready and not self._channel.recv(4096):
                return
            if 0 in ready or time.monotonic() > period_ends:
                period_ends = time.monotonic() + 1
                self._end_period()
            if 0 in ready:
                if not os.read(0, 4096):
                    return
                print("flushed", flush=True)

    def _end_period(self) -> None:
        for attempt, count in self._flood.end_period().items():
            self._report(attempt, count)
        before, self._dropped = self._dropped, _dropped()
        if self._dropped > before:
            self._report(("ip", ELSEWHERE, None, b""), self._dropped - before)

    def _drain(self) -> None:
        for _ in range(QUEUE):
            packet, frame = _take(self._tun), _take(self._resets.fileno())
            if not packet and not frame:
                return
            if frame:
                self._note(packets.closed_port(frame))
            if found := packets.read(packet):
                self._note(found[0])
                os.write(self._tun, found[1])

    def _note(self, attempt: packets.Attempt) -> None:
        if self._flood.is_news(attempt):
            self._report(attempt, 1)

    def _report(self, attempt: packets.Attempt, count: int) -> None:
        protocol, address, port, payload = attempt
        encoded = binascii.b2a_base64(payload, newline=False).decode()
        fields = {"protocol": protocol, "address": address, "port": port, "payload": encoded}
        self._channel.sendall(json.dumps(fields | {"count": count}).encode() + b"\n")


def _dropped() -> int:
    with open("/proc/net/dev") as table:  # noqa: PTH123
        counters = {name.strip(): rest for name, _, rest in (row.partition(":") for row in table)}
    return int(counters[DEVICE].split()[11])


def _take(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except BlockingIOError:
        return b""


def main(gateway: str, spares: str, path: str, *flags: str) -> None:
    # Process 1 gets from its own namespace only the signals that it handles: so, none.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the workload's orphans
    inputs = [0] if "--attached" in flags else []
    results = self_check.check(gateway)
    print(json.dumps(results), flush=True)
    if failed := [self_check.FAILURES[name] for name, passed in results.items() if not passed]:
        raise SystemExit("the self-check failed: " + "; ".join(failed))
    (interface,) = self_check.interfaces()
    try:
        tun = divert_strays(interface, [gateway, *following(gateway, int(spares))])
    except OSError as error:
        raise SystemExit(f"the tripwire could not be laid ({error}). {NEEDS}") from None
    resets = watch_closed_ports(interface)
    with open("/etc/resolv.conf", "w") as resolver:  # noqa: PTH123 (pathlib is slow to import)
        resolver.write(f"nameserver {gateway}\n")
    channel = connect(path, inputs)
    become(OWN_UID, OWN_UID)
    print("armed", flush=True)
    try:
        Tripwire(tun, resets, channel).watch(inputs)
    except ConnectionError:
        raise SystemExit("the gateway has gone") from None


if __name__ == "__main__":
    main(*sys.argv[1:])
