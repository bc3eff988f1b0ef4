"""Reading a stray IP packet, and writing the answer that makes its sender fail at once."""

import socket
import struct

TCP, UDP, ICMP, ICMP6, IGMP = 6, 17, 1, 58, 2
NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmp"}
ECHO_REQUESTS = {ICMP: 8, ICMP6: 128}
EXTENSION_HEADERS = (0, 43, 44, 60)
SYN, ACK, RESET = 0x02, 0x10, 0x04
PAYLOAD_BYTES = 2048
NOBODY = {4: socket.inet_aton("192.0.0.8"), 16: socket.inet_pton(socket.AF_INET6, "100::1")}
"""The sender of our errors: addresses that stand for no host (RFC 7600, RFC 6666)."""

Attempt = tuple[str, str, int | None, bytes]
"""Protocol, address, port and payload."""


def read(packet: bytes) -> tuple[Attempt, bytes] | None:
    """The attempt and its answer. None for what the kernel says by itself, and for scraps."""
    try:
        protocol, source, target, body = _split(packet)
        if protocol == IGMP or ECHO_REQUESTS.get(protocol, body[0]) != body[0]:
            return None
        port = int.from_bytes(body[2:4]) if protocol in (TCP, UDP) else None
        if protocol == TCP:
            if body[13] & (SYN | ACK | RESET) != SYN:
                return None
            payload, answer = body[(body[12] >> 4) * 4 :], _reset(source, target, body)
        else:
            payload, answer = body[8:], _prohibited(source, packet)
        family = socket.AF_INET if len(target) == 4 else socket.AF_INET6
        address = socket.inet_ntop(family, target)
    except (IndexError, ValueError, KeyError, struct.error):
        return None
    return (NAMES.get(protocol, f"ip-{protocol}"), address, port, payload[:PAYLOAD_BYTES]), answer


def closed_port(frame: bytes) -> Attempt:
    """The attempt that a reset from the gateway answers."""
    _, source, _, body = _split(frame[14:])
    return "tcp", socket.inet_ntoa(source), int.from_bytes(body[:2]), b""


def _split(packet: bytes) -> tuple[int, bytes, bytes, bytes]:
    if packet[0] >> 4 == 4:
        if int.from_bytes(packet[6:8]) & 0x1FFF:
            raise ValueError("a later fragment")
        return packet[9], packet[12:16], packet[16:20], packet[(packet[0] & 15) * 4 :]
    protocol, body = packet[6], packet[40:]
    while protocol in EXTENSION_HEADERS:
        if protocol == 44 and int.from_bytes(body[2:4]) >> 3:
            raise ValueError("a later fragment")
        protocol, body = body[0], body[(body[1] + 1) * 8 :]
    return protocol, packet[8:24], packet[24:40], body


def _reset(source: bytes, target: bytes, segment: bytes) -> bytes:
    # An ICMP error that arrives while connect() still holds the socket is only a hint to the
    # kernel, which tries again a second later. A reset always counts.
    theirs, ours, sequence = struct.unpack_from("!HHI", segment)
    fields = (ours, theirs, 0, (sequence + 1) % 2**32, 5 << 4, RESET | ACK, 0, 0, 0)
    return _wrap(TCP, target, source, struct.pack("!HHIIBBHHH", *fields), 16)


def _prohibited(source: bytes, packet: bytes) -> bytes:
    protocol, head = (ICMP, b"\x03\x0d") if len(source) == 4 else (ICMP6, b"\x01\x01")
    return _wrap(protocol, NOBODY[len(source)], source, head + bytes(6) + packet[:512], 2)


def _wrap(protocol: int, source: bytes, target: bytes, body: bytes, checksum_at: int) -> bytes:
    pseudo = b"" if protocol == ICMP else source + target + struct.pack("!HH", protocol, len(body))
    body = body[:checksum_at] + checksum(pseudo + body) + body[checksum_at + 2 :]
    if len(source) == 16:
        return struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + source + target + body
    head = struct.pack("!BBHIBB", 0x45, 0, 20 + len(body), 0, 64, protocol)
    return head + checksum(head + source + target) + source + target + body


def checksum(data: bytes) -> bytes:
    """RFC 1071: a sum of 16-bit words with the carries added back is the number modulo 65535."""
    total = int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF or 0xFFFF
    return (0xFFFF - total).to_bytes(2)
