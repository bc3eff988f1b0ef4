"""Takes a new connection, finds out what it speaks, and hands it to the gateway in that form."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress

from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy.layers.tls import parse_client_hello
from msgspec.structs import replace

from egress.gateway.advice import CA_REJECTED
from egress.gateway.gateway import Gateway
from egress.policy.decision import Reason
from egress.policy.hosts import parse_host
from egress.policy.model import Host

from .authority import Authority
from .channel import Channel, Socket
from .clients import ClientSession, ConnectionInfo, Shared
from .dial import Dialler
from .dns import Resolver
from .guard import Guard
from .limits import KIB, MAX_CLIENT_HELLO, MAX_CONNECTIONS, MAX_EVIDENCE, OPENING_SECONDS
from .pool import Pool
from .relay import ClientPipe
from .replies import last_words, refusal
from .tls import TlsChannel, describe

_TLS_HANDSHAKE = b"\x16"
_SERVER_NAME = 0
# The list's length, the name's type and the name's length (RFC 6066 section 3).
_SERVER_NAME_PREFIX = 5
# The alerts with which clients turn a certificate down (RFC 8446 section 6.2).
_DISTRUST = ("_UNKNOWN_CA", "_BAD_CERTIFICATE", "_CERTIFICATE_UNKNOWN", "_UNSUPPORTED_CERTIFICATE")


class Acceptor:
    """Admits and counts each new connection, and hands it to DNS or to protocol detection."""

    def __init__(
        self,
        gateway: Gateway,
        guard: Guard,
        authority: Authority,
        dns_port: int,
        before_answer: Callable[[], None],
    ) -> None:
        self.resolver = Resolver(gateway, dns_port, before_answer)
        self._gateway = gateway
        pool = Pool(Dialler(gateway.launch.trusted_pem), guard)
        self._shared = Shared(gateway, guard, authority, pool)
        self._clients: set[Socket] = set()

    async def serve(self, client: Socket, proxy: bool) -> None:
        gateway = self._gateway
        peer, local = map(client.transport.get_extra_info, ("peername", "sockname"))
        if not (peer and local and gateway.admits(peer[0])):
            client.reset()
            return
        info = self._describe(local[0], local[1], proxy)
        if len(self._clients) >= MAX_CONNECTIONS:
            message = f"more than {MAX_CONNECTIONS} connections are open at once"
            info.turn_away(gateway, Reason.BUDGET_EXCEEDED, message)
            client.hold_until(gateway.confirmation())
            client.write(last_words(*refusal(Reason.BUDGET_EXCEEDED, message)))
            client.close()
            # Time to read that, but not for a flood to use up our file descriptors.
            asyncio.get_running_loop().call_later(1, client.reset)
            return
        if not client.lost:
            self._clients.add(client)
            client.on_lost = self._clients.discard
        if not proxy and local[1] == self.resolver.port and not info.name:
            await self.resolver.serve_stream(Channel(client))
        else:
            await ProtocolDetector(Channel(client), info, self._shared).serve()

    def hang_up(self) -> None:
        for client in list(self._clients):
            client.close()

    def _describe(self, address: str, port: int, proxy: bool) -> ConnectionInfo:
        if not proxy:
            name = self._gateway.name_at(address, port)
            return ConnectionInfo(dialled_port=port, port=port, name=name)
        # The policy may name the proxy's own port.
        return ConnectionInfo(
            proxy=True, dialled_port=port if self._gateway.launch.network else None
        )


class TurnedAway(Exception):
    def __init__(
        self, message: str, payload: bytes = b"", reason: Reason = Reason.MALFORMED_REQUEST
    ) -> None:
        super().__init__(message)
        self.payload = payload
        self.reason = reason


class Idle(TurnedAway):
    """The client left, or fell silent, with no complaint and no request."""


def _failed_handshake(error: OSError, hello: bytes) -> TurnedAway:
    why = "it took too long" if isinstance(error, TimeoutError) else describe(error)
    message = f"the client gave up the TLS handshake ({why})"
    if not isinstance(error, ssl.SSLError) or isinstance(error, ssl.SSLZeroReturnError):
        return Idle(message, hello)
    if (error.reason or "").endswith(_DISTRUST):
        return TurnedAway(CA_REJECTED, hello)
    return TurnedAway(f"{message}; it may not trust the run's CA", hello)


class ProtocolDetector:
    """Reads the start of one connection, then relays it or serves it as HTTP, in TLS or not."""

    def __init__(self, channel: Channel, info: ConnectionInfo, shared: Shared) -> None:
        self._channel = channel
        self._info = info
        self._shared = shared
        self._gateway = shared.gateway
        self._showed_certificate = False

    async def serve(self) -> None:
        try:
            await self._route()
        except TurnedAway as end:
            info, evidence = self._info, end.payload[:MAX_EVIDENCE]
            name = info.name or info.sni
            if isinstance(end, Idle) and name and info.port and not info.names_differ:
                await self._gateway.left_idle(
                    info.protocol, name, info.port, str(end), evidence, self._showed_certificate
                )
            else:
                info.turn_away(self._gateway, end.reason, str(end), end.payload)
            self._channel.socket.hold_until(self._gateway.confirmation())
        self._channel.close()

    async def _route(self) -> None:
        if self._relay_protocol(self._info.name) == "tcp":
            # Before any read, since the server may be the one to speak first.
            await self._relay()
            return
        if not (start := await self._peek()):
            if self._info.proxy:
                return
            raise Idle("the client connected and sent nothing")
        if start.startswith(_TLS_HANDSHAKE):
            await self._route_tls()
        elif self._relay_protocol(self._info.name) == "tls":
            message = "only TLS is allowed to this host and port"
            raise TurnedAway(message, start[:MAX_CLIENT_HELLO], Reason.PROTOCOL_NOT_ALLOWED)
        else:
            await self._speak_http()

    async def _route_tls(self) -> None:
        info = self._info = replace(self._info, tls=True)
        if info.proxy:
            if info.dialled_port is None or self._gateway.launch.proxy_password:
                message = "the proxy's port speaks plain HTTP: its URL must start with http://"
                raise TurnedAway(message, reason=Reason.PROTOCOL_NOT_ALLOWED)
            info = replace(info, proxy=False, port=info.dialled_port)
        hello, sni = await self._read_hello()
        self._info = info = replace(info, sni=sni)
        if self._relay_protocol(info.name or sni):
            await self._relay()
            return
        context = self._shared.authority.context_for(self._host_to_certify())
        channel = TlsChannel(self._channel, context)
        self._showed_certificate = True
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                await channel.handshake()
        except OSError as error:
            raise _failed_handshake(error, hello) from None
        self._channel = channel
        await self._speak_http()

    async def _speak_http(self) -> None:
        session = ClientSession(self._channel, self._info, self._shared)
        await session.run()
        if connect := session.tunnel:
            target = connect.data.authority
            name = target.rpartition(b":")[0].removeprefix(b"[").removesuffix(b"]")
            self._info = ConnectionInfo(tunnel=target, name=name, port=connect.port)
            await self._route()
        elif not (session.heard or self._info.proxy):
            raise Idle("the client connected and sent no request")

    def _relay_protocol(self, name: bytes | None) -> str | None:
        port = self._info.port
        return self._gateway.relay_protocol(name, port) if name and port else None

    async def _relay(self) -> None:
        info = self._info
        name = info.name or info.sni
        assert name
        assert info.port
        pipe = ClientPipe(self._channel, self._shared.pool.dialler)
        try:
            await self._gateway.relay(pipe, name, info.port, info.sni)
        finally:
            pipe.finish()

    async def _peek(self) -> bytes:
        data = b""
        with suppress(OSError):
            async with asyncio.timeout(OPENING_SECONDS):
                data = await self._channel.read()
        self._channel.unread(data)
        return data

    async def _read_hello(self) -> tuple[bytes, bytes | None]:
        """The ClientHello's bytes, which are left to be read again, and the name in it."""
        data, hello = b"", None
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                while not hello and len(data) < MAX_CLIENT_HELLO:
                    if not (more := await self._channel.read()):
                        raise ConnectionResetError
                    data += more
                    hello = parse_client_hello(data[:MAX_CLIENT_HELLO])
        except OSError:
            raise Idle("the client gave up the TLS handshake", data) from None
        except ValueError:
            reason = Reason.MALFORMED_REQUEST
            if not starts_like_tls_record(data):
                reason = Reason.PROTOCOL_NOT_ALLOWED
            message = "the client's TLS greeting cannot be parsed"
            raise TurnedAway(message, data[:MAX_CLIENT_HELLO], reason) from None
        start = data[:MAX_CLIENT_HELLO]
        if not hello:
            message = f"the TLS greeting is longer than the limit of {MAX_CLIENT_HELLO // KIB} KiB"
            raise TurnedAway(message, start)
        # mitmproxy's own `sni` is None for a name that it dislikes, which would hide that name.
        names = [
            body[_SERVER_NAME_PREFIX:] for kind, body in hello.extensions if kind == _SERVER_NAME
        ]
        if len(names) > 1:
            raise TurnedAway("the TLS greeting names more than one host", start)
        self._channel.unread(data)
        return start, names[0] if names else None

    def _host_to_certify(self) -> Host:
        for name in (self._info.sni, self._info.name):
            if name:
                with suppress(ValueError):
                    return parse_host(name)
        return parse_host(self._channel.socket.transport.get_extra_info("sockname")[0])
