"""The one path that every HTTP request takes, whatever its transport and whoever made it."""

import asyncio
from typing import Literal

from msgspec import structs

from egress.gateway.asking import Asking
from egress.gateway.grants import Grants
from egress.gateway.lookup import Lookup
from egress.gateway.outcome import Outcome
from egress.gateway.request_body import RequestBody
from egress.gateway.run_state import RunState, as_refusal
from egress.gateway.transfer import Transfer, upstream_headers
from egress.gateway.wire import ClientGone, ClientStream, Dropped, Target, UpstreamFailure
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.headers import replaced
from egress.policy.normalise import normalise
from egress.policy.overrides import methods_and_paths
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.upload import Question

MAX_LOOKUPS = 6
IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})  # RFC 9110 section 9.2.2


class Exchange:
    def __init__(
        self,
        run: RunState,
        grants: Grants,
        client: ClientStream,
        by: Literal["workload", "gateway"] = "workload",
    ) -> None:
        self._run = run
        self._grants = grants
        self._client = client
        self._by = by
        self.request, self._fault = normalise(client.request)
        if not self._fault:
            self.request = run.judge.unaliased(self.request)
        self._outbound = RequestBody(run, client, self.request, self._ask)
        self._outcome = Outcome(run, client, self.request, self._outbound, by)
        self.failure: UpstreamFailure | None = None

    async def _carry(self) -> None:
        """Every exit but the end is an exception, and `serve` lets nothing out after one."""
        run, outbound = self._run, self._outbound
        if not (outbound.waits_for_the_origin and _is_final_yes(self._decide())):
            await outbound.hold()
        route = self._decide()
        request = await outbound.scan(route)
        if await self._settle():
            route = self._outcome.route
            request = await outbound.scan(route)
        if not route.decision.allowed:
            raise Refused(route.decision)
        request = route.outgoing(request)
        outbound.leaves_as(request)
        size = _head_size(request) + len(outbound.body)
        self._admit(route, size)
        target = await run.resolver.target(request.host, request.port, request.tls, route)
        request, credentials = self._swap(request, route)
        try:
            await self._record_and_send(route, target, request, size, credentials)
        except Dropped as dropped:
            if not (outbound.repeatable and (dropped.unprocessed or _is_idempotent(request))):
                raise
            # The origin may get it twice, so the log and the budgets get it twice.
            outbound.keep()
            self._outcome.begin_again(dropped)
            self._admit(route, size)
            await self._record_and_send(route, target, request, size, credentials)

    async def serve(self) -> None:
        outcome = self._outcome
        try:
            await self._carry()
        except (ClientGone, asyncio.CancelledError) as error:
            await outcome.broken_off(self._decide, self._look_up)
            if self._by == "gateway" and isinstance(error, asyncio.CancelledError):
                raise
        except UpstreamFailure as failure:
            self.failure = failure
            await outcome.failed(failure)
        except Exception as error:
            refusal = as_refusal(error)
            error.__traceback__ = None  # Its frames hold the body, in a cycle.
            await outcome.refused(refusal)
        else:
            outcome.completed()
        finally:
            outcome.close()

    def abandon(self) -> None:
        self._outcome.abandoned(self._decide)

    def _decide(self) -> Route:
        route = Route(self._fault) if self._fault else self._run.judge.route(self.request)
        self._outcome.route = route
        return route

    async def _settle(self) -> bool:
        """Ask the person, or the registry's index, where the decision hangs on them.

        It comes after a clean scan, because asking also passes the workload's text on.
        """
        run, outcome, first = self._run, self._outcome, self._outcome.route
        if self._by == "gateway" or run.halted:
            return False
        if first.decision.reason == Reason.HOST_NOT_ALLOWED and not self._outbound.holds_a_secret:
            outcome.route = await self._grants.ask(self.request) or first
        await self._look_up()
        return outcome.route is not first

    async def _look_up(self) -> None:
        run, outcome = self._run, self._outcome
        for _ in range(MAX_LOOKUPS):
            if (index := outcome.route.lookup) is None:
                break
            lookup = Exchange(run, self._grants, Lookup(index, self._client), "gateway")
            await lookup.serve()
            route = run.judge.route(self.request)
            # A host that only the index could have vouched for is not recorded as allowed.
            if lookup.failure and route.decision.reason != Reason.HOST_NOT_ALLOWED:
                raise lookup.failure
            outcome.route = route
        if outcome.route.lookup:
            message = "the registry's index does not tell of this file"
            raise refuse(Reason.PACKAGE_NOT_ALLOWED, message)

    async def _ask(self, question: Question) -> None:
        await Exchange(self._run, self._grants, Asking(question, self._client), "gateway").serve()

    def _admit(self, route: Route, size: int) -> None:
        self._run.check_open()
        self._run.budgets.admit(route.decision.matched, size)

    def _swap(self, request: Request, route: Route) -> tuple[Request, tuple[str, ...]]:
        vault, outbound = self._run.vault, self._outbound
        # Only where the scanner has seen the same fields: in a body that is whole.
        request, body, names = vault.swap(request, outbound.body if outbound.whole else b"")
        if outbound.whole:
            outbound.body = body
        if (name := route.credential) and request.tls:
            value = route.authorization(vault.secret(name).reveal())
            headers = replaced(request.headers, b"Authorization", value)
            request, names = structs.replace(request, headers=headers), tuple({*names, name})
        return request, names

    async def _record_and_send(
        self,
        route: Route,
        target: Target,
        request: Request,
        size: int,
        credentials: tuple[str, ...],
    ) -> None:
        run, outcome, client = self._run, self._outcome, self._client
        # The run may have stopped, or the rule gone, while this request waited.
        run.check_open()
        if run.judge.withdrew(route.decision) and not (now := self._decide().decision).allowed:
            raise Refused(now)
        attempt = outcome.allowed(route, target, credentials)
        terms = run.terms(route.decision, route.vouched)
        headers = self._outbound.framed(upstream_headers(run, request))
        method, path = request.method.encode(), request.target.encode("latin-1")
        try:
            origin = await client.dial(target, method, path, headers, request.has_body)
        except UpstreamFailure:
            run.resolver.failed(target)
            raise
        attempt.bytes_up = size
        outcome.transfer = Transfer(
            run, attempt, self.request, route, terms, client, origin, bool(credentials)
        )
        await outcome.transfer.both_ways(self._outbound)


def _is_final_yes(route: Route) -> bool:
    return route.decision.allowed and not (route.reads_body or route.lookup)


def _head_size(request: Request) -> int:
    line = len(request.method) + len(request.host) + len(request.target)
    return line + sum([len(name) + len(value) + 4 for name, value in request.headers])


def _is_idempotent(request: Request) -> bool:
    return IDEMPOTENT.issuperset(methods_and_paths(request)[0])
