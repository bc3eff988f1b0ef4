"""One attempt to leave, be it a request or a connection: its state, and its records.

The promise "no record, no request" is the table `STEPS`. An attempt writes one record of its
decision, and then, if it was allowed, one of its outcome:

                REFUSE
    UNDECIDED ----------> REFUSED
        |
        | ALLOW
        v         END
     ALLOWED  ----------> UNANSWERED
        |
        | DELIVER
        v         END
    ANSWERING ----------> ANSWERED

Nothing leaves without the step SEND, which is legal only in ALLOWED and ANSWERING. The only way
into those is ALLOW, and that step is taken only once the log has taken its record: an attempt whose
record cannot be written is REFUSED. No step leads out of the three states on the right, so
however many endings meet (the client leaves, a scan refuses, the run stops), one is recorded.

The log's file may be on another machine, so a record that it has taken may still be on its way.
`dial` waits until it is confirmed, and whoever sends after a later record awaits `recorded`. In the
other direction, the client hears nothing after a refusal, a finding, a package or a push until
then. It waits for an outcome only if that says more than a status and sizes.

ANSWERING differs from ALLOWED in what the client can still be told. Until a part of the origin's
answer has been delivered, the gateway can put its own in that place. After that it can only cut.

Only `Attempt` changes the state. Others call the method for what they are about to do, and that
takes the step. A step that the table lacks is a bug in the caller. It raises `IllegalStep` before
it has any effect, and the caller's path then ends as for any other fault, in a refusal.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import Enum, auto

from msgspec import structs

from egress.gateway.capture import Capturing
from egress.gateway.run_state import RunState
from egress.gateway.wire import Client, Confirmation, Response, Target, UpstreamFailure
from egress.policy.decision import Decision
from egress.policy.headers import header, is_document
from egress.records import (
    MASK,
    Call,
    CallRecord,
    Capture,
    ConnectionRecord,
    DecisionRecord,
    Finding,
    FindingRecord,
    PackageRecord,
    PushRecord,
    Record,
    RequestRecord,
    ResponseRecord,
    Usage,
    call_fields,
)


class State(Enum):
    UNDECIDED = auto()
    ALLOWED = auto()
    ANSWERING = auto()
    REFUSED = auto()
    UNANSWERED = auto()
    ANSWERED = auto()


class Step(Enum):
    ALLOW = auto()
    REFUSE = auto()
    SEND = auto()
    """A connection is dialled, or bytes go to the origin."""
    FIND = auto()
    """A scan found something after the decision, in a streamed body or a WebSocket."""
    DELIVER = auto()
    """The origin's head or bytes go to the client."""
    END = auto()


STEPS: dict[State, dict[Step, State]] = {
    State.UNDECIDED: {Step.ALLOW: State.ALLOWED, Step.REFUSE: State.REFUSED},
    State.ALLOWED: {
        Step.SEND: State.ALLOWED,
        Step.FIND: State.ALLOWED,
        Step.DELIVER: State.ANSWERING,
        Step.END: State.UNANSWERED,
    },
    State.ANSWERING: {
        Step.SEND: State.ANSWERING,
        Step.FIND: State.ANSWERING,
        Step.DELIVER: State.ANSWERING,
        Step.END: State.ANSWERED,
    },
    State.REFUSED: {},
    State.UNANSWERED: {},
    State.ANSWERED: {},
}


class IllegalStep(Exception):
    """The gateway tried something that the attempt's state does not allow."""


class Attempt:
    """Methods that write a record raise Refused if the log does not take it."""

    def __init__(self, run: RunState, asked: DecisionRecord, client: Client | None = None) -> None:
        """`asked` is the attempt's record, as far as it is known before any decision."""
        self._run = run
        self._asked = asked
        self._client = client
        self._confirmation: Confirmation | None = None
        self._state = State.UNDECIDED
        self._began = time.monotonic()
        self._decision = Decision()
        self._target: Target | None = None
        self._response: Response | None = None
        self._refused_call: Call | None = None
        self._kept: tuple[str, ...] = ()
        self._notice: str | None = None
        self._leaks = self._bytes_up = self._bytes_down = 0
        self.id = next(run.ids)
        self.capturing: Capturing | None = None
        """Only for a host in `audit.capture`."""

    @property
    def state(self) -> State:
        return self._state

    @property
    def is_open(self) -> bool:
        """It is allowed, and its outcome is still to be recorded."""
        return Step.END in STEPS[self._state]

    @property
    def status(self) -> int | None:
        """Of the origin's final head, once that has come."""
        return self._response.status if self._response else None

    def asks_for(self, calls: Sequence[Call]) -> None:
        """Notes what the request's body asks for, for the record of its decision."""
        assert isinstance(self._asked, RequestRecord)
        self._asked = structs.replace(self._asked, **call_fields(calls))

    def calls(self, calls: Sequence[Call]) -> None:
        """Records what a WebSocket's message asks for, before it leaves."""
        self._take(Step.SEND)
        if calls:
            self._record(CallRecord(id=self.id, **call_fields(calls)), hold=False)

    def refused_message(self, calls: Sequence[Call]) -> None:
        self._refused_call = calls[0] if calls else None

    def decided(
        self,
        decision: Decision,
        findings: Sequence[Finding] = (),
        target: Target | None = None,
        credentials: Sequence[str] = (),
    ) -> None:
        run, asked = self._run, self._asked
        once_recorded = self._after(Step.ALLOW if decision.allowed else Step.REFUSE)
        self._state, self._decision, self._target = State.REFUSED, decision, target
        if not decision.allowed:
            findings = _blocked(findings)
            asked = structs.replace(asked, message=decision.message, fix=decision.fix)
            run.totals.refusals += asked.count
        if isinstance(asked, RequestRecord):
            asked = structs.replace(asked, credentials=tuple(credentials))
            run.totals.requests += 1
        record = structs.replace(
            asked,
            id=self.id,
            decision="allow" if decision.allowed else "deny",
            reason=decision.reason,
            rule=decision.rule,
            source=decision.source,
            address=asked.address or _recorded_address(target),
            findings=tuple(findings),
        )
        self._record(record, hold=not decision.allowed)
        self._state = once_recorded
        self._count(findings)
        if record.let_out:
            run.use_up(decision)
        if decision.allowed:
            for name in credentials:
                run.totals.add_use(name, asked.host or "")
            if (task := asyncio.current_task()) in run.underway:
                run.underway[task] = decision
            if (decision.rule or "").startswith("registries."):
                run.file_hosts[asked.host, asked.port] = decision

    def unused(self, decision: Decision, error: str, notice: str | None = None) -> None:
        """Both records of an allowed connection for which nothing was looked up or dialled."""
        self._asked = structs.replace(self._asked, unused=True)
        self.decided(decision)
        self.ended(error, notice=notice)

    def unscanned(self, decision: Decision, findings: Sequence[Finding]) -> None:
        """A refusal whose scan never ended. Only that scan could have told a key in the query."""
        asked = self._asked
        assert isinstance(asked, RequestRecord)
        self._asked = structs.replace(asked, query=asked.query and MASK, unscanned=True)
        self.decided(decision, findings)

    async def recorded(self) -> None:
        """Returns once its records so far are in the log's file. Raises Refused."""
        if confirmation := self._confirmation:
            await self._run.confirmed(confirmation)
            if self._confirmation is confirmation:
                self._confirmation = None

    async def dial[T](self, connect: Callable[[Target], Awaitable[T]], size: int = 0) -> T:
        """Connects to the target in the record. `size` bytes are in the budgets already."""
        self._take(Step.SEND)
        assert self._target
        await self.recorded()
        try:
            origin = await connect(self._target)
        except UpstreamFailure:
            self._run.resolver.failed(self._target)
            raise
        self._bytes_up += size
        return origin

    def spend(self, size: int) -> None:
        """Counts bytes that are about to leave. Raises Refused past a budget."""
        self._take(Step.SEND)
        self._run.check_open()
        self._run.budgets.spend(self._decision.budgeted, size)
        self._bytes_up += size

    def kept_back(self, size: int) -> None:
        """So much of what was counted did not leave after all."""
        self._bytes_up -= size

    def found(self, findings: Sequence[Finding], cut: bool = False) -> None:
        if findings:
            self._take(Step.FIND)
            findings = _blocked(findings) if cut else findings
            self._record(FindingRecord(id=self.id, findings=tuple(findings)), hold=True)
            self._count(findings)

    def led_to(self, events: Iterable[PackageRecord | PushRecord]) -> None:
        for event in events:
            self._record(structs.replace(event, id=self.id), hold=True)

    def heard(self, response: Response) -> None:
        """Notes the origin's final head, which the client may never get."""
        self._response = response

    def kept(self, tokens: Sequence[str], notice: str | None) -> None:
        """Notes the tokens that were taken out of a login endpoint's answer, by name."""
        self._kept, self._notice = tuple(tokens), notice

    def deliver(self, size: int) -> None:
        """Counts bytes that are about to go to the client."""
        self._take(Step.DELIVER)
        self._bytes_down += size

    def ended(
        self,
        error: str | None = None,
        cut: Decision | None = None,
        notice: str | None = None,
        status: int | None = None,
        usage: Usage | None = None,
    ) -> None:
        """`cut` is a refusal after the start. `status` stands in if the origin gave none."""
        self._take(Step.END)
        totals, asked = self._run.totals, self._asked
        if not (isinstance(asked, ConnectionRecord) and asked.unused):
            totals.add_traffic(asked.host or "", self._bytes_up, self._bytes_down)
        totals.refusals += bool(cut)
        response = self._response
        record = ResponseRecord(
            id=self.id,
            status=self.status or status,
            error=error,
            reason=cut.reason if cut else None,
            message=cut.message if cut else None,
            fix=cut.fix if cut else None,
            call=self._refused_call,
            kept=self._kept,
            notice=notice or self._notice or (response.notice if response else None),
            document=is_document(header(response.headers, b"content-type") if response else None),
            bytes_up=self._bytes_up,
            bytes_down=self._bytes_down,
            ms=round((time.monotonic() - self._began) * 1000),
            usage=usage,
            capture=self._captured(),
        )
        if error or cut or usage or record.kept or record.notice or record.capture:
            self._record(record, hold=True)
        else:  # Nobody waits for it, which spares most requests a second round trip to the host.
            self._run.record(record)

    def _captured(self) -> Capture | None:
        """If it fails, the outcome is still recorded, and says that nothing was kept."""
        try:
            return self.capturing.kept() if self.capturing else None
        except Exception:
            return Capture(cut=("request", "response"))

    def _record(self, record: Record, hold: bool) -> None:
        """`hold`: the client may count on the record once it hears what comes next."""
        self._run.record(record)
        if confirmation := self._run.confirmation():
            self._confirmation = confirmation
            if hold and self._client:
                self._client.hold_until(confirmation)

    def _after(self, step: Step) -> State:
        if step not in STEPS[self._state]:
            raise IllegalStep(f"{step.name} in {self._state.name}")
        return STEPS[self._state][step]

    def _take(self, step: Step) -> None:
        self._state = self._after(step)

    def _count(self, findings: Sequence[Finding]) -> None:
        if leaks := [finding for finding in findings if finding.is_leak]:
            action = self._run.terms(self._decision).action
            self._run.count_leak(self._asked.host, leaks, action, new=not self._leaks)
            self._leaks += len(leaks)


def _blocked(findings: Sequence[Finding]) -> list[Finding]:
    """What a scan would have let through or redacted did not leave either. Waivers stand."""
    return [structs.replace(each, outcome="blocked") if each.is_leak else each for each in findings]


def _recorded_address(target: Target | None) -> str | None:
    """Behind a proxy the address is not known. A Unix socket leads to the host's loopback."""
    if target is None or target.via:
        return None
    return "127.0.0.1" if target.address.startswith("/") else target.address
