"""Finds the address to dial for an allowed host, and vets it."""

import asyncio
import base64
import socket
import time
from collections.abc import Awaitable, Callable

from cachetools import LRUCache, TTLCache

from egress.credentials.vault import Vault
from egress.gateway.messages import Launch
from egress.gateway.vetting import first_allowed, proxy_for, vet_pin, vet_proxy
from egress.gateway.wire import Target, UpstreamFailure, Via
from egress.policy.addresses import is_forbidden
from egress.policy.decision import Reason, refuse
from egress.policy.hosts import is_address
from egress.policy.model import DOCKER_HOST, Host, UpstreamProxy
from egress.policy.route import Route

REMEMBER_SECONDS = 5
"""getaddrinfo gives no time to live. This spares a burst of requests a lookup each."""
LOOKUP_SECONDS = 20
MAX_REMEMBERED = 2048
# Behind a proxy a lookup may never be answered, and that must not slow every request.
PROXIED_LOOKUP_SECONDS = 2
UNKNOWN_SECONDS = 300


class UpstreamResolver:
    """Gives the one address that is both vetted and dialled, so a name cannot change in between."""

    def __init__(
        self, launch: Launch, vault: Vault, before_lookup: Callable[[], Awaitable[None]]
    ) -> None:
        self._before_lookup = before_lookup
        self._upstream = launch.policy.upstream
        network = launch.network
        self._own = (network.subnet, *network.never_dialled) if network else ()
        self._host_ports = network.host_ports if network else {}
        self._vault = vault
        self._answers = LRUCache[Host, tuple[float, list[str]]](MAX_REMEMBERED)
        self._unknown: TTLCache[Host, None] = TTLCache(MAX_REMEMBERED, UNKNOWN_SECONDS)

    async def target(self, host: Host, port: int, tls: bool, route: Route) -> Target:
        if host == DOCKER_HOST and port in self._host_ports:
            return Target(host, port, tls, self._host_ports[port])
        if self._needs_lookup(host):
            await self._before_lookup()
        if proxy := proxy_for(host, self._upstream):
            await self._vet_for_proxy(host, route)
            via = Via(proxy.host, proxy.port, proxy.tls, self._login_for(proxy))
            address = _as_written(proxy.host, (await self._addresses(proxy.host))[0])
            vet_proxy(route.decision, address)
            return Target(host, port, tls, address, via)
        return Target(host, port, tls, await self._vetted(host, route))

    def failed(self, target: Target) -> None:
        """The next attempt tries the host's next address, and records that one."""
        host = target.via.host if target.via else target.host
        _, addresses = self._answers.get(host, (0, []))
        if target.address in addresses:
            addresses.remove(target.address)
            addresses.append(target.address)

    def _needs_lookup(self, host: Host) -> bool:
        if host in self._upstream.hosts or self._answers.get(host, (0, []))[0] >= time.monotonic():
            return False
        return not (is_address(host) or host in self._unknown)

    async def _vetted(self, host: Host, route: Route) -> str:
        if fixed := self._upstream.hosts.get(host):
            vet_pin(route.decision, host, fixed)
            return _as_written(host, fixed)
        rules = route.decision.matched
        if is_address(host) and (route.chosen or any(str(rule.host) == host for rule in rules)):
            return _as_written(host, host)
        return await self._first_allowed(host, await self._addresses(host), route)

    async def _first_allowed(self, host: Host, addresses: list[str], route: Route) -> str:
        beside: list[str] = []
        if route.beside:
            proxied = proxy_for(route.beside.host, self._upstream)
            beside = await (self._known_here if proxied else self._addresses)(route.beside.host)
        return first_allowed(host, addresses, route, self._upstream, beside=beside, own=self._own)

    async def _vet_for_proxy(self, host: Host, route: Route) -> None:
        """The proxy chooses the address, so every one that the name has here must pass."""
        if is_address(host) or host in self._upstream.hosts:
            await self._vetted(host, route)
            return
        for address in await self._known_here(host):
            await self._first_allowed(host, [address], route)

    async def _known_here(self, host: Host) -> list[str]:
        """Behind a proxy, outside names often do not resolve at all. That is no failure."""
        if host in self._unknown:
            return []
        try:
            return await asyncio.wait_for(self._addresses(host), PROXIED_LOOKUP_SECONDS)
        except (UpstreamFailure, TimeoutError):
            self._unknown[host] = None
            return []

    def _login_for(self, proxy: UpstreamProxy) -> bytes | None:
        if not proxy.credential:
            return None
        return b"Basic " + base64.b64encode(self._vault.secret(proxy.credential).reveal())

    async def _addresses(self, host: Host) -> list[str]:
        if fixed := self._upstream.hosts.get(host):
            return [fixed]
        if is_address(host):
            return [host]
        until, addresses = self._answers.get(host, (0, []))
        if until < time.monotonic():
            fresh = await look_up(host)
            # The order is kept, so that kept connections are used again and a dead one stays last.
            addresses = [a for a in addresses if a in fresh] + [
                a for a in fresh if a not in addresses
            ]
            self._answers[host] = (time.monotonic() + REMEMBER_SECONDS, addresses)
        return addresses


async def look_up(host: Host) -> list[str]:
    """IPv4 first: many Docker networks have no route for IPv6."""
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(
                host, None, type=socket.SOCK_STREAM
            )
    except TimeoutError:
        raise UpstreamFailure(f"looking up {host} timed out", 504) from None
    except OSError as error:
        raise UpstreamFailure(f"cannot look up {host}: {error.strerror}") from None
    return sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda a: ":" in a)


def _as_written(host: Host, address: str) -> str:
    if is_forbidden(address):
        message = f"{host} is at {address}: link-local and metadata addresses are never reached"
        raise refuse(Reason.PRIVATE_ADDRESS, message)
    return address
