"""The ways in which a request ends: what each puts in the log, and what it tells the client."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import structs

from egress.gateway import replies
from egress.gateway.attempt import Attempt
from egress.gateway.request_body import RequestBody
from egress.gateway.run_state import RunState
from egress.gateway.transfer import Transfer
from egress.gateway.wire import ClientGone, ClientStream, Response, Target, UpstreamFailure
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.headers import replaced
from egress.policy.request import Request
from egress.policy.route import Reply, Route
from egress.records import Finding, RequestRecord

BROKEN_OFF = "broken off before it was complete"
NOT_SCANNED = "the run ended before all that it held was scanned"

_BROKEN_OFF = Decision(reason=Reason.MALFORMED_REQUEST, message=f"it was {BROKEN_OFF}")
_UNDECIDED = Route(Decision(reason=Reason.INTERNAL_ERROR))


class Outcome:
    """`Refused` from the log is suppressed here: it is dead, and the run is stopping for that."""

    def __init__(
        self, run: RunState, client: ClientStream, request: Request, outbound: RequestBody, by: str
    ) -> None:
        self._run = run
        self._client = client
        self._request = request
        self._outbound = outbound
        self._asked = RequestRecord(
            host=request.host,
            by=by,
            protocol=request.protocol,
            port=request.port,
            method=request.method,
            path=request.path,
            query=request.query,
            has_body=request.has_body,
        )
        self._attempt = Attempt(self._run, self._asked)
        self._let_through: list[Finding] = []
        self.route = _UNDECIDED
        self.transfer: Transfer | None = None

    def allowed(self, route: Route, target: Target, credentials: tuple[str, ...]) -> Attempt:
        """The record without which nothing leaves. Raises Refused if it cannot be written."""
        self.route = route
        self._let_through += self._outbound.take_findings()
        self._attempt.decided(route.decision, self._let_through, target, credentials)
        return self._attempt

    def begin_again(self, failure: UpstreamFailure) -> None:
        self._attempt.ended(f"{failure}; the gateway tries again, as a new request")
        self._attempt, self.transfer = Attempt(self._run, self._asked), None

    def completed(self) -> None:
        assert self.transfer
        with suppress(Refused, ClientGone):
            self._end()
            # Only now, so that a client that has its whole answer can count on the record.
            self.transfer.complete()

    async def refused(self, decision: Decision) -> None:
        decision = self._first_that_applies(decision)
        with suppress(Refused):
            if self._attempt.let_out:
                self._attempt.found(self._outbound.take_findings(), cut=True)
                self._end(cut=decision)
            elif not self._attempt.recorded:
                self._attempt.decided(decision, self._outbound.take_findings())
                self._record_events()
        mask = self._run.inspector.mask
        told = structs.replace(
            decision, message=mask(decision.message), fix=decision.fix and mask(decision.fix)
        )
        if self.transfer:
            self.transfer.abort()
        own_form = self.route.refusal(told)
        if own_form and own_form.status == 200:
            await self._outbound.discard()
        elif told.retry_after:
            own_form = None
        await self._reply(own_form or replies.refusal(self._request, told))

    async def failed(self, failure: UpstreamFailure) -> None:
        attempt = self._attempt
        attempt.status = attempt.status or failure.status
        self._record_error(str(failure))
        if self.transfer:
            self.transfer.abort()
        message = self._run.inspector.mask(str(failure))
        await self._reply(replies.failure(self._request, failure.status, message))

    async def broken_off(
        self, decide: Callable[[], Route], look_up: Callable[[], Awaitable[None]]
    ) -> None:
        """A workload cannot hide an attempt by hanging up, and an honest one is not blamed."""
        self._client.abort()
        outbound = self._outbound
        if self.route is _UNDECIDED or self.route.lookup:
            decide()
        if outbound.scanned:
            await outbound.scan_remains()
        else:
            await outbound.scan_what_came(_BROKEN_OFF, self.route.vouched)
        suspect = outbound.holds_a_secret or self._client.malformed
        if self.route.unknown_host and not suspect:
            await self._find_out_whose_host(look_up)
        ruled = self.route.decision
        if self._attempt.recorded or (ruled.allowed and not suspect):
            self._record_error(BROKEN_OFF)
            return
        with suppress(Refused):
            self._attempt.decided(_BROKEN_OFF if ruled.allowed else ruled, outbound.take_findings())

    async def _find_out_whose_host(self, look_up: Callable[[], Awaitable[None]]) -> None:
        """Only the index can tell a registry's file host from a host that is not allowed."""
        with suppress(Refused, UpstreamFailure, asyncio.CancelledError):
            if not self._run.halted:
                await look_up()
        if self.route.unknown_host:
            self.route = Route(self._run.judge.by_allow_rules(self._request))

    def abandoned(self, decide: Callable[[], Route]) -> None:
        """The log is about to be sealed, and a scan is still running or waiting for its turn."""
        attempt = self._attempt
        if attempt.recorded:
            if not attempt.over:
                self._record_error(NOT_SCANNED)
            return
        ruled = (decide() if self.route is _UNDECIDED else self.route).decision
        reason = ruled.reason or Reason.UNINSPECTABLE
        decision = structs.replace(ruled, reason=reason, message=NOT_SCANNED, fix=None)
        with suppress(Refused):
            attempt.unscanned(decision, self._outbound.take_findings() or self._found_in_names())

    def _found_in_names(self) -> list[Finding]:
        """The log has the host in lower case, so it is masked only if it was scanned as given."""
        inspect, request = self._run.inspector.inspect_text, self._request
        names = (request.host.encode(), *request.names)
        return list(dict.fromkeys(finding for name in names for finding in inspect(name, "host")))

    def close(self) -> None:
        self._outbound.release()
        if self.transfer:
            self.transfer.abort()

    def _first_that_applies(self, decision: Decision) -> Decision:
        ruled = self.route.decision
        if ruled.reason and ruled.message and ruled.rank <= decision.rank:
            return ruled
        if decision.rule is not None:
            return decision
        return structs.replace(
            decision, rule=ruled.rule, source=ruled.source, matched=ruled.matched
        )

    def _record_error(self, error: str) -> None:
        with suppress(Refused):
            if not self._attempt.recorded:
                self._attempt.decided(self.route.decision, self._outbound.take_findings())
            if self._attempt.let_out:
                self._end(error=error)

    def _end(self, error: str | None = None, cut: Decision | None = None) -> None:
        self._attempt.found(self._outbound.take_findings())
        self._record_events()
        notice = self.route.notice() or (self.transfer.notice if self.transfer else None)
        self._attempt.ended(error, cut, notice)

    def _record_events(self) -> None:
        for event in self.route.events():
            self._run.record(structs.replace(event, id=self._attempt.id))

    async def _reply(self, reply: Reply) -> None:
        client = self._client
        if self.transfer and self.transfer.responded:
            client.abort()
            return
        has_body = bool(reply.body) and self._request.method != "HEAD"
        headers = reply.headers
        if reply.body:
            headers = replaced(headers, b"Content-Length", b"%d" % len(reply.body))
        with suppress(ClientGone):
            client.respond(Response(reply.status, reply.phrase.encode(), headers, has_body))
            if has_body:
                await client.write(reply.body)
            client.end()
