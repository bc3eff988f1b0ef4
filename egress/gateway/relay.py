"""Connections under `protocol: tcp` and `protocol: tls`: relayed unread, counted and recorded."""

import asyncio
from contextlib import suppress

from egress.gateway.attempt import Attempt, State
from egress.gateway.run_state import RunState, as_refusal
from egress.gateway.side_work import both
from egress.gateway.wire import ClientGone, ClientPipe, Pipe, UpstreamFailure
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.hosts import parse_host
from egress.policy.model import Host
from egress.policy.route import Route
from egress.records import ConnectionRecord


class Relay:
    def __init__(
        self, run: RunState, client: ClientPipe, name: bytes, port: int, sni: bytes | None
    ) -> None:
        self._run = run
        self._client = client
        self._host = parse_host(name)
        self._port = port
        self._sni = sni
        self._origin: Pipe | None = None
        self._protocol = run.judge.relay_protocol(self._host, port) or "tcp"
        self._decision = run.judge.connection(self._host, port)
        self._findings = run.inspector.inspect_text(b" ".join({name, sni or name}), "host")
        self._attempt = Attempt(
            run, ConnectionRecord(host=self._host, protocol=self._protocol, port=port), client
        )

    async def _carry(self) -> None:
        run, host, decision = self._run, self._host, self._decision
        if self._protocol == "tls" and self._sni and host_or_none(self._sni) != host:
            raise refuse(Reason.HOST_MISMATCH, f"its TLS handshake names another host than {host}")
        if not decision.allowed:
            raise Refused(decision)
        if self._findings:
            raise refuse(Reason.LEAK, f"the host's name holds {self._findings[0].name}")
        run.admit(decision, len(host))
        target = await run.resolver.target(host, self._port, False, Route(decision))
        run.check_open()
        if run.judge.withdrew(decision):
            decision = run.judge.connection(host, self._port)
            if not decision.allowed:
                raise Refused(decision)
        self._attempt.decided(decision, (), target)
        self._origin = origin = await self._attempt.dial(self._client.dial)
        await both(self._to_origin(origin), self._to_client(origin))

    async def serve(self) -> None:
        attempt, error, refusal = self._attempt, None, None
        try:
            await self._carry()
        except (ClientGone, asyncio.CancelledError):
            error = "broken off"
        except UpstreamFailure as failure:
            error = str(failure)
        except Exception as fault:
            refusal = as_refusal(fault)
        try:
            with suppress(Refused):  # The log is dead, and the run is being stopped for it.
                if attempt.state is State.UNDECIDED:
                    attempt.decided(refusal or self._decision, self._findings)
                if attempt.is_open:
                    attempt.ended(error, refusal)
        finally:
            self._client.abort()
            if self._origin:
                self._origin.abort()

    async def _to_origin(self, origin: Pipe) -> bool:
        while data := await self._client.read():
            self._attempt.spend(len(data))
            await origin.write(data)
        origin.end()
        return False

    async def _to_client(self, origin: Pipe) -> bool:
        while data := await origin.read():
            self._attempt.deliver(len(data))
            await self._client.write(data)
        self._client.end()
        return False


def host_or_none(name: bytes) -> Host | None:
    try:
        return parse_host(name)
    except ValueError:
        return None
