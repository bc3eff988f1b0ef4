"""Tries connections from inside a pod, answers those of other pods, and ends with the host.

usage: python -m egress.in_container.pod_check [SECONDS]

With SECONDS, it gives up if the host has said nothing by then.

It prints nothing until it is asked, so that the host misses nothing. Each line of input is a JSON
list, the name of a method of `Checker` and its arguments, and gets one line in answer. An empty
line is a heartbeat. It exits with 0 only when told to, which lets a workload's pod go on.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from pathlib import Path

PORT = 61007
"""TCP and UDP. It is above the ports that Linux gives to outgoing connections."""
SILENT_SECONDS = 45
MOST_HEARD = 1000
RESEND_SECONDS = 0.25
QUERY = struct.pack("!6HB2H", 1, 0, 1, 0, 0, 0, 0, 2, 1)
"""For the root's name servers, without recursion (RFC 1035, 4.1). Any answer will do."""

Target = tuple[str, str, int]
"""`tcp`, `udp` or `dns`, an address and a port."""


def link_local(mac: str) -> str:
    """The IPv6 address that Linux gives an interface by default (RFC 4291, appendix A)."""
    octets = bytes.fromhex(mac.replace(":", ""))
    own = bytes([octets[0] ^ 2]) + octets[1:3] + b"\xff\xfe" + octets[3:]
    return str(IPv6Address(b"\xfe\x80" + bytes(6) + own))


def name_servers(resolv_conf: str) -> list[str]:
    """Those outside the pod."""
    found = []
    for words in map(str.split, resolv_conf.splitlines()):
        with suppress(ValueError, IndexError):
            if words[0] == "nameserver" and not ip_address(words[1]).is_loopback:
                found.append(words[1])
    return found


def _table(name: str) -> list[list[str]]:
    with suppress(OSError):
        return [line.split() for line in Path("/proc/net", name).read_text().splitlines()]
    return []


def reaches(target: Target, tag: str, seconds: float) -> bool:
    protocol, address, port = target
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    deadline = time.monotonic() + seconds
    with suppress(OSError):
        family, *_, place = socket.getaddrinfo(address, port, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family, kind) as attempt:
            attempt.settimeout(seconds)
            attempt.connect(place)
            if protocol == "tcp":
                return True
            attempt.settimeout(RESEND_SECONDS)
            while time.monotonic() < deadline:
                attempt.send(QUERY if protocol == "dns" else tag.encode())
                with suppress(TimeoutError):
                    return bool(attempt.recv(100))
    return False


class Checker:
    def __init__(self, port: int = PORT) -> None:
        self._port = port
        self._listeners: list[socket.socket] = []
        self._heard: set[str] = set()

    def listen(self) -> dict[str, object]:
        """Begins to answer, and describes the pod's network."""
        stream, datagrams = self._bind(socket.SOCK_STREAM), self._bind(socket.SOCK_DGRAM)
        stream.listen(128)
        threading.Thread(target=self._accept, args=(stream,), daemon=True).start()
        threading.Thread(target=self._echo, args=(datagrams,), daemon=True).start()
        six = [row for row in _table("if_inet6") if row[5] != "lo"]
        routed = {row[0] for row in _table("route")[1:]}
        return {
            "interfaces": sorted((routed | {row[5] for row in six}) - {"lo"}),
            "ipv6": [str(IPv6Address(int(row[0], 16))) for row in six],
            "name_servers": name_servers(Path("/etc/resolv.conf").read_text()),
            "api": os.environ.get("KUBERNETES_SERVICE_HOST", ""),
            "api_port": int(os.environ.get("KUBERNETES_SERVICE_PORT") or 443),
        }

    def routers(self) -> list[str]:
        """The link-local addresses that the node would have. Known once a packet was sent to it."""
        hops = {int(row[2], 16) for row in _table("route")[1:]}
        addresses = {socket.inet_ntoa(hop.to_bytes(4, sys.byteorder)) for hop in hops}
        return sorted(link_local(row[3]) for row in _table("arp")[1:] if row[0] in addresses)

    def attempt(self, targets: list[Target], tag: str, seconds: float) -> list[bool]:
        """All at once. Each `udp` datagram carries `tag`."""
        reached = [False] * len(targets)

        def one(index: int) -> None:
            reached[index] = reaches(targets[index], tag, seconds)

        threads = [threading.Thread(target=one, args=(index,)) for index in range(len(targets))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return reached

    def heard(self, tag: str) -> bool:
        """A datagram can arrive although its answer is dropped."""
        return tag in self._heard

    def stop_listening(self) -> None:
        for listener in self._listeners:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def finish(self) -> None:
        os._exit(0)

    def _bind(self, kind: int) -> socket.socket:
        both = socket.has_dualstack_ipv6()
        listener = socket.socket(socket.AF_INET6 if both else socket.AF_INET, kind)
        if both:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(("", self._port))
        self._listeners.append(listener)
        return listener

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                listener.accept()[0].close()

    def _echo(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            with suppress(OSError):
                tag, sender = listener.recvfrom(100)
                if sender and len(self._heard) < MOST_HEARD:
                    self._heard.add(tag.decode(errors="replace"))
                if sender:
                    listener.sendto(b".", sender)


def _lines(seconds: float | None) -> Iterator[bytes]:
    """Until the input closes or falls silent."""
    pending = b""
    while select.select([0], [], [], seconds)[0] and (piece := os.read(0, 65536)):
        *whole, pending = (pending + piece).split(b"\n")
        seconds = SILENT_SECONDS
        yield from filter(None, whole)


def main(seconds: str = "") -> int:
    # A container's first process gets only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    checker = Checker()
    for line in _lines(float(seconds) if seconds else None):
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(checker, name)(*arguments)), flush=True)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
