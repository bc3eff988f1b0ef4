"""Every connection that leaves is opened here, to the address that the gateway vetted."""

import asyncio
import ipaddress
import re
import socket
import ssl
from collections.abc import Sequence

from egress.gateway.wire import Target, UpstreamFailure, Via
from egress.policy.hosts import bracketed
from egress.policy.inline_yaml import flow
from egress.policy.refusals import shorthand_for

from .channel import Channel, Socket
from .limits import CONNECT_SECONDS, MAX_HEAD
from .tls import TlsChannel, describe

# A stream may be silent for as long as it likes; these keep routers from forgetting it.
_KEEPALIVE_SECONDS = 60
_STATUS_LINE = re.compile(rb"HTTP/1\.\d (\d{3})\b")


class ProtocolRejected(UpstreamFailure):
    """The origin speaks none of the protocols that were offered."""


def authority(target: Target) -> bytes:
    return f"{bracketed(target.host)}:{target.port}".encode()


def failure(target: Target, fault: str, status: int = 502) -> UpstreamFailure:
    return UpstreamFailure(f"{authority(target).decode()}: {fault}", status)


def wants_a_certificate(target: Target) -> str:
    rule = flow([shorthand_for(target.host, target.port, "tls")])
    return (
        "it asks for a client certificate, which cannot pass a gateway that reads the traffic. "
        f"To relay this host unread, put this in place of its rule: allow: {rule}"
    )


class Dialler:
    def __init__(self, trusted_pem: str) -> None:
        self._trusted_pem = trusted_pem
        self._contexts: dict[Sequence[str], ssl.SSLContext] = {}

    async def connect(
        self, target: Target, *, protocols: Sequence[str] = (), tunnel: bool = True
    ) -> Channel:
        """Without `tunnel`, plain HTTP ends at the upstream proxy, which is given whole URLs."""
        via, channel, who = target.via, None, "the upstream proxy: " if target.via else ""
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                channel = Channel(await _open(target.address, via.port if via else target.port))
                if via and via.tls:
                    channel = TlsChannel(channel, self._context(()), verify=via.host)
                    await channel.handshake()
                if via and (tunnel or target.tls):
                    await _ask_for_tunnel(channel, target, via)
                who = ""
                if target.tls:
                    channel = TlsChannel(channel, self._context(protocols), verify=target.host)
                    await channel.handshake()
                return channel
        except BaseException as error:
            if channel:
                channel.socket.reset()
            if isinstance(error, TimeoutError):
                fault = f"{who}no connection within {CONNECT_SECONDS:g} seconds"
                raise failure(target, fault, 504) from None
            if isinstance(error, ssl.SSLError) and "no application protocol" in str(error):
                raise ProtocolRejected(str(failure(target, "it does not speak HTTP"))) from None
            if isinstance(error, OSError):
                fault = who + describe(error)
                if not who and isinstance(channel, TlsChannel) and channel.certificate_asked:
                    fault += f"; {wants_a_certificate(target)}"
                raise failure(target, fault) from None
            raise

    def _context(self, protocols: Sequence[str]) -> ssl.SSLContext:
        """Made on first use: reading a bundle is slow, and many runs never dial."""
        if protocols not in self._contexts:
            # Not create_default_context, which takes trust and a key log from the environment.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.minimum_version = ssl.TLSVersion.TLSv1_2
            context.options |= ssl.OP_NO_RENEGOTIATION
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            if pem := self._trusted_pem.encode("ascii", "ignore").decode().strip():
                context.load_verify_locations(cadata=pem)
            if protocols:
                context.set_alpn_protocols(protocols)
            self._contexts[protocols] = context
        return self._contexts[protocols]


async def _open(address: str, port: int) -> Socket:
    loop = asyncio.get_running_loop()
    if address.startswith("/"):
        return (await loop.create_unix_connection(Socket, address))[1]
    # A name raises here, so that the engine can never look one up.
    literal = str(ipaddress.ip_address(address))
    transport, opened = await loop.create_connection(Socket, literal, port)
    raw = transport.get_extra_info("socket")
    if not transport.is_closing():
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
    return opened


async def _ask_for_tunnel(channel: Channel, target: Target, via: Via) -> None:
    lines = [b"CONNECT %s HTTP/1.1" % authority(target), b"Host: " + authority(target)]
    if via.authorization:
        lines.append(b"Proxy-Authorization: " + via.authorization)
    channel.write(b"\r\n".join(lines) + b"\r\n\r\n")
    reply = b""
    while b"\r\n\r\n" not in reply and len(reply) <= MAX_HEAD:
        if not (data := await channel.read()):
            raise failure(target, "the upstream proxy closed the connection")
        reply += data
    head, whole, rest = reply.partition(b"\r\n\r\n")
    if not (whole and (line := _STATUS_LINE.match(head))):
        raise failure(target, "the upstream proxy's answer is not HTTP")
    if line[1] == b"407":
        raise failure(target, "the upstream proxy wants a password, or another one (407)")
    if not line[1].startswith(b"2"):
        raise failure(target, f"the upstream proxy answered {line[1].decode()}")
    channel.unread(rest)
