"""Admits and counts each new connection, and hands it to DNS or to protocol detection."""

import asyncio
from collections.abc import Callable

from egress.gateway.gateway import Gateway
from egress.policy.decision import Reason

from .authority import Authority
from .channel import Channel, Socket
from .clients import Shared
from .connection_info import ConnectionInfo
from .dial import Dialler
from .dns import Resolver
from .guard import Guard
from .limits import MAX_CONNECTIONS
from .pool import Pool
from .protocol_detection import ProtocolDetector
from .replies import last_words, refusal


class Acceptor:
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
        self._authority = authority
        self._shared = Shared(gateway, guard, Pool(Dialler(gateway.launch.trusted_pem), guard))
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
            await ProtocolDetector(Channel(client), info, self._shared, self._authority).serve()

    def hang_up(self) -> None:
        for client in list(self._clients):
            client.close()

    def _describe(self, address: str, port: int, proxy: bool) -> ConnectionInfo:
        if not proxy:
            return ConnectionInfo(dialled_port=port, port=port, name=self._gateway.name_at(address))
        # The policy may name the proxy's own port.
        return ConnectionInfo(
            proxy=True, dialled_port=port if self._gateway.launch.network else None
        )
