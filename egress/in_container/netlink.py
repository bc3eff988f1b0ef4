"""The few changes that we make to a container's network, since its image may have no `ip`.

See rtnetlink(7) for the messages.
"""

import fcntl
import os
import socket
import struct

NEW_LINK, NEW_ADDRESS, NEW_ROUTE, DELETE_ROUTE, NEW_QDISC, NEW_FILTER = 16, 20, 24, 25, 36, 44
REQUEST, CREATE = 0x1, 0x400
MAIN_TABLE, STATIC, UNICAST, SCOPE_LINK, SCOPE_ANY = 254, 4, 1, 253, 255
NO_DUPLICATE_CHECK = 0x2
SIOCGIFADDR = 0x8915


def address_of(interface: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        try:
            answer = fcntl.ioctl(asker, SIOCGIFADDR, struct.pack("40s", interface.encode()))
        except OSError:
            return None
    return socket.inet_ntoa(answer[20:24])


def bring_up(link: int, queue: int) -> None:
    _send(NEW_LINK, 0, struct.pack("BxHiII", 0, 0, link, 1, 1) + field(13, _number(queue)))


def add_address(link: int, address: str) -> None:
    family, packed = _pack(address)
    head = struct.pack("BBBBI", family, len(packed) * 8, NO_DUPLICATE_CHECK, 0, link)
    _send(NEW_ADDRESS, CREATE, head + field(1, packed) + field(2, packed))


def add_route(link: int, address: str, bits: int, via: str | None = None, metric: int = 0) -> None:
    family, packed = _pack(address)
    scope = 0 if via or family == socket.AF_INET6 else SCOPE_LINK
    message = struct.pack("8BI", family, bits, 0, 0, MAIN_TABLE, STATIC, scope, UNICAST, 0)
    message += field(1, packed) + field(4, _number(link)) + field(6, _number(metric))
    _send(NEW_ROUTE, CREATE, message + (field(5, _pack(via)[1]) if via else b""))


def delete_route(address: str, bits: int) -> None:
    family, packed = _pack(address)
    head = struct.pack("8BI", family, bits, 0, 0, MAIN_TABLE, 0, SCOPE_ANY, 0, 0)
    _send(DELETE_ROUTE, 0, head + field(1, packed))


def divert(link: int, program: bytes, to: int) -> None:
    """Sends the frames that a BPF program picks out through `to`, in place of `link`.

    As `tc qdisc add clsact` and `tc filter add egress bpf ... action mirred egress redirect`.
    """
    head = struct.Struct("BxxxiIII")
    _send(NEW_QDISC, CREATE, head.pack(0, link, 0xFFFF0000, 0xFFFFFFF1, 0) + field(1, b"clsact\0"))
    stolen, redirect = 4, 1
    mirred = field(2, struct.pack("IIiiiiI", 0, 0, stolen, 0, 0, redirect, to))
    action = field(1, field(1, b"mirred\0") + field(2, mirred))
    options = field(4, struct.pack("H", len(program) // 8)) + field(5, program) + field(1, action)
    outgoing, every_protocol = 0xFFFFFFF3, 1 << 16 | socket.htons(0x0003)
    message = head.pack(0, link, 0, outgoing, every_protocol)
    _send(NEW_FILTER, CREATE, message + field(1, b"bpf\0") + field(2, options))


def _pack(address: str) -> tuple[int, bytes]:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return family, socket.inet_pton(family, address)


def _number(value: int) -> bytes:
    return struct.pack("I", value)


def field(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", len(value) + 4, kind) + value + bytes(-len(value) % 4)


def frame(kind: int, flags: int, message: bytes) -> bytes:
    return struct.pack("IHHII", len(message) + 16, kind, flags | REQUEST, 1, 0) + message


def exchange(protocol: int, *frames: bytes) -> None:
    """The kernel does the work within `send`, and answers only if it fails."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.send(b"".join(frames))
        try:
            (error,) = struct.unpack_from("i", kernel.recv(65536, socket.MSG_DONTWAIT), 16)
        except BlockingIOError:
            return
    raise OSError(-error, os.strerror(-error))


def _send(kind: int, flags: int, message: bytes) -> None:
    exchange(socket.NETLINK_ROUTE, frame(kind, flags, message))
