"""The step "decide on the body", for a request and for each message of its WebSocket."""

from typing import TYPE_CHECKING

from msgspec import structs

from egress.calls.checks import decide_on_body
from egress.gateway.call_questions import CallQuestions
from egress.gateway.request_body import RequestBody
from egress.gateway.run_state import RunState
from egress.gateway.side_work import MAX_INLINE_SCAN, off_loop
from egress.gateway.upload_scan import MakeRequest
from egress.policy.body import Sent, Verdict, unreadable
from egress.policy.decision import Decision, Refused
from egress.policy.headers import header
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import Call

if TYPE_CHECKING:
    from egress.gateway.metering import Meter

MAX_LOOKUPS = 4
"""Requests that the gateway makes to decide on one body."""


class Calls:
    """What one request asks for, under its route's checks. A refusal is put in the route."""

    def __init__(self, route: Route, make_request: MakeRequest, questions: CallQuestions) -> None:
        self.route = route
        self._by_rules = route.decision
        self._make_request = make_request
        self._questions = questions
        self._verdict = Verdict()
        self._decided: Sent | None = None
        self.meter: Meter | None = None
        """Only for a call to a model, from `admit` on."""
        self.notice: str | None = None
        """Of a change to the body, or to any of a WebSocket's messages."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return self._verdict.calls

    async def decide(self, body: RequestBody) -> None:
        """Before the scan, so that a refused body is still scanned and a replaced one is too."""
        try:
            await body.hold_whole()
        except Refused as refused:
            self._verdict = Verdict(refusal=refused.decision)
        else:
            self._decided = Sent(body.request, body.held)
            self._verdict = await self._verdict_on(self._decided)
        if self._verdict.body is not None:
            body.replace(self._verdict.body)
        self._decided = Sent(body.request, body.held)  # Lets go of what was parsed.
        refusal = self._verdict.refusal
        self.route.decision = self._named(refusal) if refusal else self._by_rules

    async def settle(self, body: RequestBody) -> bool:
        """After a clean scan: finds out what the verdict hangs on. True if it was made anew."""
        made_anew = False
        for _ in range(MAX_LOOKUPS):
            if not self._verdict.lookup:
                break
            if failure := await self._make_request(self._verdict.lookup):
                raise failure
            await self.decide(body)
            made_anew = True
        return made_anew

    async def confirm(self, request: Request, body: bytes) -> None:
        """What leaves is what was decided on: a redaction could have taken out a limit."""
        decided, self._decided = self._decided, None
        if self.route.decision.allowed and decided:
            await self._decide_again(decided, Sent(request, body))
            if (verdict := self._verdict).asks:
                # So it is recorded, if the client leaves before the answer.
                self.route.decision = self._named(verdict.asks[0].refusal)
                try:
                    await self._ask(request)
                except Refused as refused:
                    self.route.decision = refused.decision
                    raise
                self.route.decision = self._by_rules

    async def admit(self, run: RunState, request: Request) -> None:
        """Waits until the caps on models let the request leave. Raises Refused."""
        from egress.gateway.metering import meter_for  # Most runs never need it.

        self.meter = meter_for(run, request, self.route)
        if self.meter:
            await self.meter.admit()

    async def decide_message(self, request: Request, data: bytes) -> bytes:
        """The message as it may go on to the scan. Raises Refused."""
        self._verdict = verdict = await self._verdict_on(Sent(request, data, is_message=True))
        if verdict.refusal:
            raise Refused(self._named(verdict.refusal))
        return data if verdict.body is None else verdict.body

    async def confirm_message(self, request: Request, decided: bytes, scanned: bytes) -> None:
        before, after = (Sent(request, data, is_message=True) for data in (decided, scanned))
        await self._decide_again(before, after)
        await self._ask(request)

    def last_message(self, decision: Decision) -> bytes | None:
        return next(filter(None, (each.last_message(decision) for each in self.route.checks)), None)

    async def _ask(self, request: Request) -> None:
        """Last of all, so that a person sees what would leave, and nothing that a scan refuses."""
        asks, self._verdict = self._verdict.asks, structs.replace(self._verdict, asks=())
        for ask in asks:
            try:
                await self._questions.approve(request, ask)
            except Refused as refused:
                others = (call for call in self.calls if call != ask.call)
                self._verdict = Verdict(calls=(ask.call, *others))
                raise Refused(self._named(refused.decision)) from None

    async def _decide_again(self, decided: Sent, leaving: Sent) -> None:
        if (decided.request, decided.body) == (leaving.request, leaving.body):
            return
        self._verdict = verdict = await self._verdict_on(leaving)
        if verdict.refusal:
            raise Refused(self._named(verdict.refusal))
        if verdict.body is not None:
            raise unreadable("a redaction would change what it asks for")

    async def _verdict_on(self, sent: Sent) -> Verdict:
        packed = bool(header(sent.request.headers, b"content-encoding"))
        work = len(sent.body) + len(sent.request.query) + packed * MAX_INLINE_SCAN
        work += MAX_INLINE_SCAN + 1 if any(check.is_slow for check in self.route.checks) else 0
        verdict = await off_loop(work, lambda: decide_on_body(self.route.checks, sent))
        self.notice = verdict.notice or self.notice
        # It is scanned as an allowed body is. `confirm` then asks, or refuses.
        return structs.replace(verdict, refusal=None) if verdict.asks else verdict

    def _named(self, refusal: Decision) -> Decision:
        return refusal.under(self._by_rules)
