"""The listeners: the proxy's port and, on a task's network, DNS and the policy's ports."""

import asyncio
import os
import socket
from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any, cast

from egress.errors import EgressError
from egress.gateway.gateway import DNS_PORT, Gateway
from egress.gateway.messages import Ready
from egress.gateway.wire import Confirmation

from .authority import Authority
from .channel import Socket
from .guard import Guard
from .limits import DNS_RECORD_SECONDS, MAX_CONNECTIONS

if TYPE_CHECKING:
    from .accepting import Acceptor


class Listeners:
    def __init__(self, gateway: Gateway, authority: Authority | None = None) -> None:
        launch = gateway.launch
        self._gateway = gateway
        self._guard = Guard(gateway)
        self._authority = authority or Authority(launch.run, launch.authority, launch.start.name)
        spare = launch.network.spare_addresses if launch.network else ()
        self._addresses = (launch.listen_host, *spare)
        self._bound: set[tuple[str, int]] = set()
        self._servers: list[asyncio.AbstractServer | asyncio.BaseTransport] = []

    @cached_property
    def _acceptor(self) -> "Acceptor":
        # mitmproxy is half of this program's start, so it loads while the workload starts.
        from .accepting import Acceptor

        return Acceptor(
            self._gateway, self._guard, self._authority, DNS_PORT, self._open_granted_ports
        )

    async def start(self) -> Ready:
        launch, loop = self._gateway.launch, asyncio.get_running_loop()
        loop.set_exception_handler(self._unguarded)
        proxy = self._bind(launch.listen_host, launch.listen_port)
        port = proxy.getsockname()[1]
        await self._listen(proxy, proxy=True)
        if launch.network:
            for address in self._addresses:
                await self._listen(self._bind(address, DNS_PORT))
                datagrams = self._bind(address, DNS_PORT, socket.SOCK_DGRAM)
                protocol = partial(_Datagrams, self._answer, self._gateway, self._guard)
                transport, _ = await loop.create_datagram_endpoint(protocol, sock=datagrams)
                self._servers.append(transport)
            for listener in self._bind_new_ports():
                await self._listen(listener)
        loop.call_soon(lambda: self._acceptor)
        self._gateway.hang_up = self.close
        return Ready(port, self._authority.pem)

    def close(self) -> None:
        for server in self._servers:
            server.close()
        self._acceptor.hang_up()

    def _bind_new_ports(self) -> list[socket.socket]:
        wanted = set(product(self._addresses, self._gateway.ports))
        return [self._bind(*place) for place in sorted(wanted - self._bound)]

    def _open_granted_ports(self) -> None:
        """A client that needs a port which was granted live looks the host's name up first."""
        for listener in self._bind_new_ports():
            self._guard.spawn(self._listen(listener), listener.close)

    def _bind(self, host: str, port: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.socket(family, kind)
        try:
            if kind == socket.SOCK_STREAM:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind((host, port))
                listener.listen(MAX_CONNECTIONS)
            else:
                listener.bind((host, port))
        except OSError as error:
            listener.close()
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
            raise EgressError(
                f"The gateway cannot listen on {host}:{port}: {why.lower()}. "
                "Choose another address or port."
            ) from None
        self._bound.add((host, listener.getsockname()[1]))
        return listener

    async def _listen(self, listener: socket.socket, *, proxy: bool = False) -> None:
        factory = partial(Socket, partial(self._accept, proxy))
        loop = asyncio.get_running_loop()
        server = await loop.create_server(factory, sock=listener, backlog=MAX_CONNECTIONS)
        self._servers.append(server)

    def _accept(self, proxy: bool, client: Socket) -> None:
        self._guard.spawn(self._serve(client, proxy), client.reset)

    async def _serve(self, client: Socket, proxy: bool) -> None:
        await self._acceptor.serve(client, proxy)

    def _answer(self, packet: bytes, peer: str) -> bytes | None:
        try:
            return self._acceptor.resolver.answer(packet) if self._gateway.admits(peer) else None
        except Exception as error:
            self._guard.report(error)
            return None

    def _unguarded(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """An error in a callback of the loop's. The default would print its text."""
        if transport := context.get("transport"):
            transport.abort()
        if isinstance(error := context.get("exception"), Exception):
            self._guard.report(error)


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(
        self, answer: Callable[[bytes, str], bytes | None], gateway: Gateway, guard: Guard
    ) -> None:
        self._answer = answer
        self._gateway = gateway
        self._guard = guard
        self._waiting: dict[Confirmation, list[tuple[bytes, tuple[str | Any, int]]]] = {}
        """The replies whose records are on their way to the log."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[str | Any, int]) -> None:
        if not (reply := self._answer(data, addr[0])):
            return
        if not (confirmation := self._gateway.confirmation()):
            self._transport.sendto(reply, addr)
        elif confirmation in self._waiting:
            self._waiting[confirmation].append((reply, addr))
        else:
            self._waiting[confirmation] = [(reply, addr)]
            self._guard.spawn(self._reply_after(confirmation), lambda: None)

    async def _reply_after(self, confirmation: Confirmation) -> None:
        await asyncio.wait([confirmation], timeout=DNS_RECORD_SECONDS)
        for reply, addr in self._waiting.pop(confirmation):
            if not self._transport.is_closing():
                self._transport.sendto(reply, addr)
