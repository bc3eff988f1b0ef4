"""git's pkt-line framing: gitprotocol-common(5)."""

import re

from egress.policy.decision import Reason, Refused, refuse

FLUSH = b"0000"
MAX_PACKET = 65520
MAX_REF = 1024
AGENT = b"git/2.0-egress"
"""Stands in for the client's own, which is free text. Some servers look for the `git/`."""

IN_PARTS = "push fewer commits at a time"

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
_LAST_MARK = 2


class Packets:
    """Cuts a stream into packets. A mark (0 flush, 1 delimiter, 2 response end) is its number."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def add(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> bytes | int | None:
        """The next packet, or None until it has arrived whole."""
        if len(self._buffer) < 4:
            return None
        if not _LENGTH.match(self._buffer):
            raise malformed("it is not in git's pkt-line format")
        length = int(self._buffer[:4], 16)
        if length <= _LAST_MARK:
            del self._buffer[:4]
            return length
        if not 4 <= length <= MAX_PACKET:
            raise malformed("a packet has an impossible length")
        if len(self._buffer) < length:
            return None
        payload = bytes(self._buffer[4:length])
        del self._buffer[:length]
        return payload

    def rest(self) -> bytes:
        """Takes all that has not been cut off yet."""
        rest = bytes(self._buffer)
        self._buffer.clear()
        return rest


def packet(payload: bytes) -> bytes:
    return b"%04x" % (len(payload) + 4) + payload


def side_band(data: bytes) -> bytes:
    """`data` on band 1, in packets small enough for either kind of side band."""
    size = 995
    return b"".join(packet(b"\1" + data[at : at + size]) for at in range(0, len(data), size))


def malformed(why: str) -> Refused:
    return refuse(Reason.MALFORMED_REQUEST, f"this git request is malformed: {why}")


def ref_too_long(name: bytes) -> Refused:
    return refuse(
        Reason.MALFORMED_REQUEST,
        f"a ref's name is {len(name):,} bytes long, and the limit is {MAX_REF:,}; "
        "use a shorter name",
    )


def unreadable(why: str) -> Refused:
    return refuse(Reason.UNINSPECTABLE, f"this git request cannot be scanned: {why}")
