"""All that an engine may ask of the gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import ip_address, ip_network

from msgspec import structs

from egress.audit.log_file import LogFile
from egress.gateway import advice
from egress.gateway.addon_client import AddonClient, AddonPipes
from egress.gateway.attempt import Attempt
from egress.gateway.exchange import Exchange
from egress.gateway.grants import Grants
from egress.gateway.idle_connections import IdleConnections
from egress.gateway.messages import Halted, Launch, Notice, Packet
from egress.gateway.piped_log import PipedLog
from egress.gateway.relay import Relay, host_or_none
from egress.gateway.run_state import RunState, as_refusal
from egress.gateway.wire import ClientPipe, ClientStream
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.model import DOCKER_HOST, Host
from egress.policy.normalise import normalise
from egress.records import ConnectionRecord, DnsRecord, Finding

DNS_PORT = 53
LOOPBACK = "127.0.0.1"
WIND_DOWN_SECONDS = 5


class Gateway:
    def __init__(
        self, launch: Launch, notify: Callable[[Notice], None], output: LogFile | PipedLog
    ) -> None:
        self.launch = launch
        self.run = RunState(launch, notify, output)
        self.confirmation = self.run.confirmation
        """For the engine's own answers, which follow their records too."""
        self.grants = Grants(self.run)
        self._idle = IdleConnections(self.run)
        self._subnet = ip_network(launch.network.subnet) if launch.network else None
        self._spare = list(launch.network.spare_addresses) if launch.network else []
        self._own_addresses = frozenset({launch.listen_host, *self._spare})
        self._address_of: dict[Host, str] = {}
        if self._spare and launch.network and launch.network.host_ports:
            self._address_of[DOCKER_HOST] = self._spare.pop(0)
        self._last_asked: Host | None = None
        self._exchanges: dict[Exchange, None] = {}
        self.addons = AddonPipes(self._addons_died) if launch.addons_socket else None
        self.hang_up: Callable[[], None] = lambda: None
        """Set by the engine. It stops listening, and closes every client's connection."""

    @property
    def ports(self) -> frozenset[int]:
        """Served by SNI or Host, for clients that ignore the proxy settings."""
        return self.run.judge.ports() - {DNS_PORT, self.launch.listen_port}

    def admits(self, peer_address: str) -> bool:
        return self._subnet is None or ip_address(peer_address) in self._subnet

    async def serve(self, client: ClientStream) -> None:
        await self._attend(client, lambda: self._serve(client))

    async def _serve(self, client: ClientStream) -> None:
        if not self.addons:
            await self._exchange(Exchange(self.run, self.grants, client))
            return

        def record_cut(decision: Decision) -> None:
            request = normalise(client.request)[0]
            protocol, name = "tls" if request.tls else "tcp", request.host.encode()
            message = f"a response was cut off, as {decision.message}"
            cut = structs.replace(decision, message=message)
            self._refuse_connection(cut, protocol, name, None, request.port, b"")
            if confirmation := self.confirmation():
                client.hold_until(confirmation)

        async def exchange() -> None:
            refusal = scripted.refusal
            gone = not (scripted.passed or refusal)
            await self._exchange(
                Exchange(self.run, self.grants, scripted, refusal=refusal, broken_off=gone)
            )

        scripted = AddonClient(client, record_cut)
        await scripted.serve(self.addons, exchange)

    def _addons_died(self) -> None:
        self.run.halt("failed", "the addons' process died, so nothing more passes")

    async def _exchange(self, exchange: Exchange) -> None:
        self._idle.note_request(exchange.request)
        self._exchanges[exchange] = None
        try:
            await exchange.serve()
        finally:
            del self._exchanges[exchange]

    async def relay(self, client: ClientPipe, name: bytes, port: int, sni: bytes | None) -> None:
        await self._attend(client, lambda: Relay(self.run, client, name, port, sni).serve())

    async def _attend(
        self, client: ClientStream | ClientPipe, serve: Callable[[], Awaitable[None]]
    ) -> None:
        task = asyncio.current_task()
        assert task
        self.run.underway[task] = None
        try:
            await serve()
        except Exception as error:
            # It failed while setting up or while refusing, so nothing is on its way.
            client.abort()
            with suppress(Refused):
                attempt = Attempt(self.run, ConnectionRecord(protocol="tcp"))
                attempt.decided(as_refusal(error))
        finally:
            del self.run.underway[task]

    async def wind_down(self) -> None:
        """Ends every attempt that is still open, on the record. The log must be closed next."""
        run = self.run
        run.halted = run.halted or Halted("stopped", "it is over")
        for task in list(run.underway):
            task.cancel()
        if run.underway:
            await asyncio.wait(list(run.underway), timeout=WIND_DOWN_SECONDS)
        # A connection that has made no request yet is recorded when its reader sees it end.
        self.hang_up()
        await asyncio.sleep(0)
        for exchange in self._exchanges:
            exchange.abandon()

    def relay_protocol(self, name: bytes, port: int) -> str | None:
        host = host_or_none(name)
        return self.run.judge.relay_protocol(host, port) if host else None

    def name_at(self, local_address: str, port: int | None = None) -> bytes | None:
        network = self.launch.network
        if network and port in network.tcp_hosts:
            return network.tcp_hosts[port].encode()
        names = (host for host, address in self._address_of.items() if address == local_address)
        return next((host.encode() for host in names), None)

    def dns(self, name: bytes, type: str) -> str | None:
        """Every name is at the gateway, so no question has to leave."""
        run, host = self.run, host_or_none(name)
        findings = run.inspector.inspect_text(name, "dns")
        notice = advice.unanswered_lookup(name, type)
        run.totals.dns += 1
        record = DnsRecord(
            host=host or name.decode("latin-1"),
            type=type,
            listed=bool(host and run.judge.lists(host)),
            findings=findings,
            notice=notice,
        )
        try:
            run.record(record)
        except Refused:
            return None
        run.count_leak(host, findings, run.terms(Decision()).action)
        if type != "A":
            return None
        if host and f".{host}".endswith(".localhost"):
            return LOOPBACK  # The workload's own (RFC 6761 section 6.3).
        self._last_asked = host
        if host and self._spare and host not in self._address_of and run.judge.has_tcp_rule(host):
            self._address_of[host] = self._spare.pop(0)
        return self._address_of.get(host or Host(""), self.launch.listen_host)

    def turned_away(
        self,
        protocol: str,
        name: bytes | None,
        port: int | None,
        reason: Reason,
        message: str,
        payload: bytes = b"",
    ) -> None:
        """Record a connection that never became a request."""
        decision = Decision(reason=reason, message=message)
        host = host_or_none(name) if name else None
        if host and port and reason.rank > Reason.HOST_MISMATCH.rank:
            ruled = self.run.judge.connection(host, port)
            if ruled.reason and ruled.rank <= reason.rank:
                decision = ruled
        self._refuse_connection(decision, protocol, name, None, port, payload)

    async def left_idle(
        self,
        protocol: str,
        name: bytes,
        port: int,
        message: str,
        payload: bytes = b"",
        saw_certificate: bool = False,
    ) -> None:
        """Record a connection that its client closed before any request, with no TLS alert."""
        if (host := host_or_none(name)) is None:
            self.turned_away(protocol, name, port, Reason.MALFORMED_REQUEST, message, payload)
            return
        findings = self._findings(name, payload)
        decision = (
            self.run.judge.origin(host, port) if findings else await self._idle.decide(host, port)
        )
        if findings and decision.allowed:
            decision = Decision(reason=Reason.LEAK, message=f"it held {findings[0].name}")
        notice = None
        if decision.allowed and saw_certificate and await self._idle.nobody_asks(host, port):
            notice = advice.ca_perhaps_rejected(host)
        attempt = Attempt(self.run, ConnectionRecord(host=host, protocol=protocol, port=port))
        with suppress(Refused):
            if decision.allowed:
                attempt.unused(decision, f"nothing was sent: {message}", notice)
            else:
                attempt.decided(decision, findings)

    def tripped(self, packet: Packet) -> None:
        """Record what the tripwire saw."""
        protocol, port, name = packet.protocol, packet.port, self.name_at(packet.address)
        if packet.address not in self._own_addresses:
            where = f"[{packet.address}]" if ":" in packet.address else packet.address
            where += f":{port}" if port else ""
            message = f"{protocol.upper()} to {where} would go round the gateway, the only way out"
            decision = Decision(reason=Reason.DIRECT_CONNECTION, message=message)
        else:
            # Every name is at this address, so the packet itself does not say which was meant.
            asked = self._last_asked
            hint = f" (the last name looked up was {asked})" if asked and not name else ""
            if protocol == "tcp":
                reason, message = Reason.PORT_NOT_ALLOWED, f"no rule allows port {port}"
            else:
                reason, message = Reason.PROTOCOL_NOT_ALLOWED, f"{protocol.upper()} never leaves"
            decision = Decision(reason=reason, message=message + hint)
        self._refuse_connection(
            decision, protocol, name, packet.address, port, packet.payload, packet.count
        )

    def _refuse_connection(
        self,
        decision: Decision,
        protocol: str,
        name: bytes | None,
        address: str | None,
        port: int | None,
        payload: bytes,
        count: int = 1,
    ) -> None:
        findings = self._findings(name, payload)
        host = (host_or_none(name) or name.decode("latin-1")) if name else None
        asked = ConnectionRecord(
            host=host, protocol=protocol, address=address, port=port, count=count
        )
        with suppress(Refused):
            Attempt(self.run, asked).decided(decision, findings)

    def _findings(self, name: bytes | None, payload: bytes) -> tuple[Finding, ...]:
        inspect = self.run.inspector.inspect_text
        return (inspect(name, "host") if name else ()) + (
            inspect(payload, "payload") if payload else ()
        )
