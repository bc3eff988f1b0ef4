"""The one path that every HTTP request takes, whatever its transport and whoever made it."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from msgspec import structs

from egress.gateway import replies
from egress.gateway.attempt import Attempt, State
from egress.gateway.authorising import Authorisation
from egress.gateway.calls import Calls
from egress.gateway.grants import Grants
from egress.gateway.own_client import OwnClient
from egress.gateway.request_body import RequestBody
from egress.gateway.run_state import RunState, as_refusal
from egress.gateway.transfer import Transfer, upstream_headers
from egress.gateway.wire import ClientGone, ClientStream, Dropped, Target, UpstreamFailure
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.normalise import normalise
from egress.policy.overrides import methods_and_paths
from egress.policy.parts import OwnRequest, Reply
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import Finding, RequestRecord, Usage

if TYPE_CHECKING:
    from egress.gateway.metering import Meter

IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})  # RFC 9110 section 9.2.2
BROKEN_OFF = "broken off before it was complete"
NOT_SCANNED = "the run ended before all that it held was scanned"

_BROKEN_OFF = Decision(reason=Reason.MALFORMED_REQUEST, message=f"it was {BROKEN_OFF}")
_NO_ROUTE = Route(Decision(reason=Reason.INTERNAL_ERROR))


class Exchange:
    """One request and its answer. `_carry` is the path, and `serve` has one ending for each exit.

    The endings suppress `Refused` from the log: it is dead, and the run is stopping for that.
    """

    def __init__(
        self,
        run: RunState,
        grants: Grants,
        client: ClientStream,
        by: Literal["workload", "gateway"] = "workload",
        refusal: Decision | None = None,
        broken_off: bool = False,
    ) -> None:
        """With `refusal` or `broken_off` it has ended already, and is only scanned and recorded."""
        request, fault = normalise(client.request)
        if run.unused_logins and not fault:
            request = run.unused_logins.taken_from(request)
        self.request = request = request if fault else run.judge.unaliased(request)
        self._fault = refusal or fault
        self._came_broken_off = broken_off
        self._run = run
        self._grants = grants
        self._client = client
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
        self._attempt = Attempt(run, self._asked, client)
        self._body = RequestBody(run, client, request, self._make_own_request)
        self._credentials = Authorisation(run, self._body)
        self._route = _NO_ROUTE
        self._calls: Calls | None = None
        """Only under a route that decides on the body."""
        self._let_through: list[Finding] = []
        self._transfer: Transfer | None = None

    async def _carry(self) -> None:
        """Every exit but the end is an exception, and `serve` lets nothing out after one."""
        run, body, credentials = self._run, self._body, self._credentials
        if self._came_broken_off:
            raise ClientGone
        if not (body.waits_for_the_origin and _is_final_yes(self._decide())):
            await body.hold()
        self._decide()
        await self._decide_on_body()
        request = await body.scan(self._route)
        if await self._settle():
            await self._decide_on_body()
            request = await body.scan(self._route)
        if self._calls:
            request = await self._settle_calls(self._calls, request)
        route = self._route
        if not route.decision.allowed:
            raise Refused(route.decision)
        if self._calls:
            await self._calls.admit(run, request)
        request = route.outgoing(request)
        if credentials.aws:
            await credentials.aws.check(request)
        body.leaves_as(request)
        size = _head_size(request) + len(body.ready)
        run.admit(route.decision, size)
        target = await run.resolver.target(request.host, request.port, request.tls, route)
        self._attempt.capturing = run.captures.begin(request, body.ready)
        swapped = await credentials.put_into(request, route)
        try:
            await self._record_and_send(target, swapped, size)
        except Dropped as dropped:
            if not (body.repeatable and (dropped.unprocessed or _is_idempotent(request))):
                raise
            self._begin_again(dropped, size)
            if credentials.may_be_stale:
                swapped = await credentials.put_into(request, route)
            await self._record_and_send(target, swapped, size, is_repeat=True)

    async def serve(self) -> UpstreamFailure | None:
        """Gives the far side's failure, if that is how it ended."""
        try:
            try:
                await self._carry()
            finally:
                if self._attempt.capturing:
                    await self._attempt.capturing.mask()
        except (ClientGone, asyncio.CancelledError) as error:
            await self._broken_off()
            if self._asked.by == "gateway" and isinstance(error, asyncio.CancelledError):
                raise
        except UpstreamFailure as failure:
            await self._failed(failure)
            return failure
        except Exception as error:
            refusal = as_refusal(error)
            error.__traceback__ = None  # Its frames hold the body, in a cycle.
            await self._refused(refusal)
        else:
            self._completed()
        finally:
            self._body.release()
            self._abort_origin()
            self._close_meter()
            if self._attempt.is_open:
                with suppress(Refused):
                    self._attempt.ended("Egress failed while it was ending this request")
            if self._attempt.capturing:
                self._attempt.capturing.release()
        return None

    # The steps of the path.

    def _decide(self) -> Route:
        self._route = Route(self._fault) if self._fault else self._run.judge.route(self.request)
        return self._route

    async def _decide_on_body(self) -> None:
        route = self._route
        self._calls = None
        if (aws := self._credentials.aws) and route.decision.allowed:
            await aws.hold()
        if route.checks and route.decision.allowed:
            self._calls = Calls(route, self._make_own_request, self._grants.calls)
            await self._calls.decide(self._body)
            self._attempt.asks_for(self._calls.calls)

    async def _settle_calls(self, calls: Calls, scanned: Request) -> Request:
        body = self._body
        try:
            if not (body.holds_a_secret or self._run.halted) and await calls.settle(body):
                scanned = await body.scan(self._route)
            await calls.confirm(scanned, body.ready)
        finally:
            self._attempt.asks_for(calls.calls)
        return scanned

    async def _settle(self) -> bool:
        """Asks the person, or the registry's index, where the decision hangs on them.

        It comes after a clean scan, because asking also passes the workload's text on.
        """
        first = self._route
        if self._asked.by == "gateway" or self._run.halted:
            return False
        if first.decision.reason == Reason.HOST_NOT_ALLOWED and not self._body.holds_a_secret:
            self._route = await self._grants.ask(self.request) or first
        await self._look_up()
        return self._route is not first

    async def _look_up(self) -> None:
        for _ in range(self._route.most_lookups):
            if (index := self._route.lookup) is None:
                break
            failure = await self._make_own_request(index)
            route = self._run.judge.route(self.request)
            # A host that only the index could have vouched for is not recorded as allowed.
            if failure and route.decision.reason != Reason.HOST_NOT_ALLOWED:
                raise failure
            self._route = route
        if self._route.lookup:
            message = "the registry's index does not tell of this file"
            raise refuse(Reason.PACKAGE_NOT_ALLOWED, message)

    async def _make_own_request(self, own: Request | OwnRequest) -> UpstreamFailure | None:
        client = OwnClient(own, self._client)
        return await Exchange(self._run, self._grants, client, "gateway").serve()

    async def _record_and_send(
        self, target: Target, request: Request, size: int, is_repeat: bool = False
    ) -> None:
        run, attempt, client, route = self._run, self._attempt, self._client, self._route
        # The run may have stopped, or the rule gone, while this request waited.
        run.check_open()
        if run.judge.withdrew(route.decision):
            if not self._decide().decision.allowed:
                raise Refused(self._route.decision)
            run.use_up(self._route.decision)
            self._route = route
        self._let_through += self._body.take_findings()
        attempt.decided(route.decision, self._let_through, target, self._credentials.names)
        headers = self._body.framed(upstream_headers(run, request, is_read=bool(self._meter)))
        head = request.method.encode(), request.target.encode("latin-1"), headers
        self._credentials.begin_use(is_repeat)
        origin = await attempt.dial(lambda to: client.dial(to, *head, request.has_body), size)
        self._transfer = Transfer(
            run,
            attempt,
            self.request,
            route,
            self._body,
            client,
            origin,
            self._calls,
            self._credentials,
        )
        await self._transfer.both_ways()

    def _begin_again(self, dropped: Dropped, size: int) -> None:
        """The origin may get it twice, so the log and the budgets get it twice."""
        self._body.keep()
        self._abort_origin()
        if self._meter:
            self._meter.attempt_id = None
        self._attempt.ended(f"{dropped}; the gateway tries again, as a new request")
        capturing = self._attempt.capturing
        self._attempt, self._transfer = Attempt(self._run, self._asked, self._client), None
        self._attempt.capturing = capturing
        self._attempt.asks_for(self._calls.calls if self._calls else ())
        self._run.admit(self._route.decision, size)

    # The endings: what each puts in the log, and what it tells the client.

    def _completed(self) -> None:
        assert self._transfer
        with suppress(Refused, ClientGone):
            if self._attempt.is_open:  # It may have been abandoned while its capture was masked.
                self._record_outcome()
            # Only now, so that the end of the answer can wait for the records.
            self._transfer.complete()

    async def _refused(self, decision: Decision) -> None:
        decision = _first_that_applies(self._route.decision, decision)
        with suppress(Refused):
            if self._attempt.is_open:
                self._record_outcome(cut=decision)
            elif self._attempt.state is State.UNDECIDED:
                self._attempt.decided(decision, self._body.take_findings())
                self._attempt.led_to(self._route.events())
        self._abort_origin()
        told = decision.masked(self._run.inspector.mask)
        by_checks = (check.refusal(told) for check in self._route.checks)
        own_form = self._route.refusal(told) or next(filter(None, by_checks), None)
        if own_form and own_form.status == 200:
            await self._body.discard()
        elif told.retry_after:
            own_form = None
        await self._reply(own_form or replies.refusal(self.request, told))

    async def _failed(self, failure: UpstreamFailure) -> None:
        self._record_error(str(failure), failure.status)
        self._abort_origin()
        message = self._run.inspector.mask(str(failure))
        await self._reply(replies.failure(self.request, failure.status, message))

    async def _broken_off(self) -> None:
        """A workload cannot hide an attempt by hanging up, and an honest one is not blamed."""
        self._client.abort()
        if self._route is _NO_ROUTE or self._route.lookup:
            self._decide()
        await self._body.scan_what_came(_BROKEN_OFF, self._route.vouched)
        suspect = self._body.holds_a_secret or self._client.malformed
        if self._route.unknown_host and not suspect:
            await self._find_out_whose_host()
        ruled = self._route.decision
        if suspect and ruled.allowed and self._attempt.state is State.UNDECIDED:
            self._route = Route(_BROKEN_OFF)
        self._record_error(BROKEN_OFF)

    async def _find_out_whose_host(self) -> None:
        """Only the index can tell a registry's file host from a host that is not allowed."""
        with suppress(Refused, UpstreamFailure, asyncio.CancelledError):
            if not self._run.halted:
                await self._look_up()
        if self._route.unknown_host:
            self._route = Route(self._run.judge.by_allow_rules(self.request))

    def abandon(self) -> None:
        """The log is about to be sealed, and a scan is still running or waiting for its turn."""
        if self._attempt.state is not State.UNDECIDED:
            self._record_error(NOT_SCANNED)
            return
        ruled = (self._decide() if self._route is _NO_ROUTE else self._route).decision
        reason = ruled.reason or Reason.UNINSPECTABLE
        decision = structs.replace(ruled, reason=reason, message=NOT_SCANNED, fix=None)
        with suppress(Refused):
            self._attempt.unscanned(decision, self._body.take_findings() or self._found_in_names())

    def _found_in_names(self) -> list[Finding]:
        """The log has the host in lower case, so it is masked only if it was scanned as given."""
        inspect, request = self._run.inspector.inspect_text, self.request
        names = (request.host.encode(), *request.names)
        return list(dict.fromkeys(finding for name in names for finding in inspect(name, "host")))

    def _record_error(self, error: str, status: int | None = None) -> None:
        """Writes whichever of its two records the attempt still lacks."""
        with suppress(Refused):
            if self._attempt.state is State.UNDECIDED:
                self._attempt.decided(self._route.decision, self._body.take_findings())
            if self._attempt.is_open:
                self._record_outcome(error, status=status)

    def _record_outcome(
        self, error: str | None = None, cut: Decision | None = None, status: int | None = None
    ) -> None:
        self._attempt.found(self._body.take_findings(), cut=bool(cut))
        self._attempt.led_to(self._route.events())
        notice = self._route.notice() or (self._calls.notice if self._calls else None)
        self._attempt.ended(error, cut, notice, status, self._close_meter())

    @property
    def _meter(self) -> "Meter | None":
        return self._calls.meter if self._calls else None

    def _close_meter(self) -> Usage | None:
        return self._meter.close() if self._meter else None

    def _abort_origin(self) -> None:
        self._credentials.end_use()
        if self._transfer:
            self._transfer.origin.abort()

    async def _reply(self, reply: Reply) -> None:
        if self._attempt.state in (State.ANSWERING, State.ANSWERED):
            self._client.abort()
        else:
            await replies.send(self._client, self.request, reply)


def _is_final_yes(route: Route) -> bool:
    return route.decision.allowed and not (route.reads_body or route.checks or route.lookup)


def _head_size(request: Request) -> int:
    line = len(request.method) + len(request.host) + len(request.target)
    return line + sum([len(name) + len(value) + 4 for name, value in request.headers])


def _is_idempotent(request: Request) -> bool:
    return IDEMPOTENT.issuperset(methods_and_paths(request)[0])


def _first_that_applies(ruled: Decision, raised: Decision) -> Decision:
    """Of the rules' decision and a refusal on the way, the one to give, with the rule's name."""
    if ruled.reason and ruled.message and ruled.rank <= raised.rank:
        return ruled
    return raised.under(ruled)
