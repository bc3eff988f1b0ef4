"""Answers DNS questions with what the gateway says. It has no way to ask anyone else."""

import asyncio
import struct
from collections.abc import Callable
from ipaddress import IPv4Address

from mitmproxy import dns
from mitmproxy.net.dns import classes, op_codes, response_codes, types

from egress.gateway.gateway import Gateway
from egress.policy.decision import Reason

from .channel import Channel
from .limits import DNS_RECORD_SECONDS, OPENING_SECONDS
from .repairs.dns import keep_labels_as_sent

keep_labels_as_sent()

# Short, since a live grant can change what a name stands for.
_TTL = 1
_HEADER = struct.Struct("!HHHHHH")
_LENGTH = struct.Struct("!H")
_IS_RESPONSE = 0x8000


class Resolver:
    def __init__(self, gateway: Gateway, port: int, before_answer: Callable[[], None]) -> None:
        self._gateway = gateway
        self.port = port
        self._before_answer = before_answer

    def answer(self, packet: bytes) -> bytes | None:
        try:
            query = dns.DNSMessage.unpack(packet)
            if not (query.query and query.op_code == op_codes.QUERY and query.question):
                raise ValueError
            reply = query.succeed([])
            # A name that cannot be written again is found out here, before it is answered.
            _ = reply.packed
        except (ValueError, struct.error, RecursionError):
            message = "something other than one DNS question was sent to the DNS port"
            self._gateway.turned_away(
                "udp", None, self.port, Reason.MALFORMED_REQUEST, message, packet
            )
            return _format_error(packet)
        question = query.question
        address = self._gateway.dns(question.name.encode(), types.to_str(question.type))
        if address and (question.type, question.class_) == (types.A, classes.IN):
            self._before_answer()
            reply.answers.append(
                dns.ResourceRecord.A(question.name, IPv4Address(address), ttl=_TTL)
            )
        return reply.packed

    async def serve_stream(self, channel: Channel) -> None:
        """Over TCP each message follows its length (RFC 1035 section 4.2.2)."""
        held = bytearray()
        try:
            while data := await asyncio.wait_for(channel.read(), OPENING_SECONDS):
                held += data
                while len(held) >= 2 and len(held) >= (end := 2 + _LENGTH.unpack_from(held)[0]):
                    if reply := self.answer(bytes(held[2:end])):
                        if confirmation := self._gateway.confirmation():
                            await asyncio.wait([confirmation], timeout=DNS_RECORD_SECONDS)
                        channel.write(_LENGTH.pack(len(reply)) + reply)
                    del held[:end]
                await channel.drain()
        except OSError:
            pass
        if held:
            message = "something other than DNS was sent to the DNS port"
            reason = Reason.PROTOCOL_NOT_ALLOWED
            self._gateway.turned_away("tcp", None, self.port, reason, message, bytes(held))
        channel.close()


def _format_error(packet: bytes) -> bytes | None:
    if len(packet) < _HEADER.size:
        return None
    identifier, flags, *_ = _HEADER.unpack_from(packet)
    if flags & _IS_RESPONSE:
        return None
    return _HEADER.pack(identifier, _IS_RESPONSE | response_codes.FORMERR, 0, 0, 0, 0)
