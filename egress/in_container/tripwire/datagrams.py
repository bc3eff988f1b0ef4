"""Makes the sending of a stray UDP packet fail, and leads a copy of it to the tripwire.

An unconnected socket is not told of ICMP errors, so its owner would wait for an answer. Only
netfilter can fail the call itself. The numbers are those of linux/netfilter/nf_tables.h.
"""

import socket
import struct

from egress.in_container.netlink import CREATE, exchange, field, frame
from egress.in_container.tripwire.packets import NOBODY

NETFILTER, BEGIN, END, NF_TABLES, APPEND = 12, 16, 17, 10, 0x800
NEW_TABLE, NEW_CHAIN, NEW_RULE = (NF_TABLES << 8 | number for number in (0, 3, 6))
OUTPUT_HOOK, DROP, ACCEPT = 3, 0, 1
MARK, OUTGOING_LINK, PROTOCOL = 3, 5, 16
IP_HEADER, UDP_HEADER = 1, 2
NAME = b"tripwire\0"
COPY = struct.pack("I", 1)
"""The mark of a copy, which comes through the same chain."""


def refuse(family: int, wire: int, resolver: str) -> None:
    """As this chain on the output hook. The kernel takes the whole of it, or none.

    oif lo accept; mark COPY accept; ip daddr RESOLVER udp dport 53 accept
    l4proto udp mark set COPY dup to NOBODY device WIRE drop
    """
    udp = _meta_is(PROTOCOL, bytes([socket.IPPROTO_UDP]))
    loopback = struct.pack("I", socket.if_nametoindex("lo"))
    spared = [_meta_is(OUTGOING_LINK, loopback), _meta_is(MARK, COPY)]
    if family == socket.AF_INET:
        to_resolver = _header_has(IP_HEADER, 16, socket.inet_aton(resolver))
        spared.append([*udp, *to_resolver, *_header_has(UDP_HEADER, 2, (53).to_bytes(2))])
    copying = [
        _load(1, COPY),
        _step("meta", {2: MARK, 3: 1}),
        _load(1, NOBODY[4 if family == socket.AF_INET else 16]),
        _load(2, struct.pack("I", wire)),
        _step("dup", {1: 1, 2: 2}),
    ]
    rules = [*([*tests, _verdict(ACCEPT)] for tests in spared), [*udp, *copying, _verdict(DROP)]]
    hook = _fields({1: OUTPUT_HOOK, 2: 0})
    changes: list[tuple[int, dict[int, bytes | int]]] = [
        (NEW_TABLE, {1: NAME}),
        (NEW_CHAIN, {1: NAME, 3: NAME, 4: hook, 7: b"filter\0"}),
    ]
    changes += [(NEW_RULE, {1: NAME, 2: NAME, 4: b"".join(rule)}) for rule in rules]
    head, edge = struct.pack("B3x", family), struct.pack("!2xH", NF_TABLES)
    batch = [frame(kind, CREATE | APPEND, head + _fields(f)) for kind, f in changes]
    exchange(NETFILTER, frame(BEGIN, 0, edge), *batch, frame(END, 0, edge))


def _fields(values: dict[int, bytes | int]) -> bytes:
    return b"".join(field(k, v.to_bytes(4) if isinstance(v, int) else v) for k, v in values.items())


def _step(name: str, values: dict[int, bytes | int]) -> bytes:
    return field(1, _fields({1: name.encode() + b"\0", 2: _fields(values)}))


def _load(register: int, value: bytes) -> bytes:
    return _step("immediate", {1: register, 2: field(1, value)})


def _verdict(code: int) -> bytes:
    return _step("immediate", {1: 0, 2: field(2, _fields({1: code}))})


def _equals(value: bytes) -> bytes:
    return _step("cmp", {1: 1, 2: 0, 3: field(1, value)})


def _meta_is(key: int, value: bytes) -> list[bytes]:
    return [_step("meta", {1: 1, 2: key}), _equals(value)]


def _header_has(header: int, offset: int, value: bytes) -> list[bytes]:
    return [_step("payload", {1: 1, 2: header, 3: offset, 4: len(value)}), _equals(value)]
