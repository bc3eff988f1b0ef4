"""Counts the calls of one request to a model API. It reads the answer, and changes none of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from egress.calls.event_stream import MAX_EVENT_BYTES
from egress.calls.usage.answer import AnswerReader
from egress.calls.usage.caps import caps_in
from egress.calls.usage.charge import Charge
from egress.calls.usage.check import UsageCheck, usage_checks
from egress.calls.usage.estimate import Estimate
from egress.calls.usage.reports import documents_in
from egress.calls.usage.socket_calls import SocketCalls
from egress.gateway.run_state import RunState
from egress.gateway.sign_in import Read
from egress.gateway.wire import Message, Response
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import Usage, UsageRecord


class Meter(ABC):
    """What a request's one call and a WebSocket's many have in common."""

    def __init__(self, run: RunState, request: Request, checks: Sequence[UsageCheck]) -> None:
        self._run, self._ledger = run, run.ledger
        self._host, self._checks = request.host, checks
        models = [check.models for check in checks]
        self._caps = caps_in(models)
        # A ceiling that says nothing of cost leaves the policy's prices alone.
        pricing = (m for m in models if not m.is_ceilings or m.prices or m.max_cost is not None)
        self._policies = list(pricing) or models
        self.attempt_id: int | None = None
        """Set once the request is on its way, and the provider may act on it."""

    @abstractmethod
    async def admit(self) -> None:
        """Waits until the request may leave. Raises Refused."""

    def reading(self, response: Response, read: Read) -> Read:
        """What reads the answer's body in the place of `read`."""
        return read

    async def admit_message(self) -> None:
        """Waits until a WebSocket's message may leave. Raises Refused."""
        raise NotImplementedError

    def read_message(self, message: Message) -> None:
        raise NotImplementedError

    @abstractmethod
    def close(self) -> Usage | None:
        """What the request used. It is counted once, however often this is called."""

    def _asked(self) -> Charge | None:
        """The call that the checks have just passed."""
        # A ceiling's check comes first, so a policy cannot give it another `api`.
        estimate = next(filter(None, (each.estimate for each in self._checks)), None)
        if estimate is None:
            return None
        return Charge(self._ledger.with_history(estimate), self._host, self._policies)


class RequestMeter(Meter):
    _call: Charge | None = None
    _reader: AnswerReader | None = None
    _is_error = _is_whole = False

    async def admit(self) -> None:
        if call := self._asked():
            await self._ledger.admit(call, self._caps)
            self._call = call

    def reading(self, response: Response, read: Read) -> Read:
        self._is_error = response.status >= 300
        if not (call := self._call) or self._is_error:
            return read
        names = (b"content-encoding", b"transfer-encoding")
        encoding = b",".join(header(response.headers, name) or b"" for name in names)
        self._reader = reader = AnswerReader(call.report, encoding.decode("latin-1"))

        async def read_and_count() -> bytes:
            chunk, before = await read(), call.report.tokens
            self._is_whole = not chunk
            reader.feed(chunk)
            if call.report.tokens and not before:
                self._ledger.reported()
            return chunk

        return read_and_count

    def close(self) -> Usage | None:
        if not (call := self._call):
            return None
        self._call = usage = None
        try:
            usage = None if self.attempt_id is None else self._usage(call)
        finally:
            self._ledger.settle(call, usage)
        return usage

    def _usage(self, call: Charge) -> Usage:
        if self._is_error:
            return call.nothing
        if reader := self._reader:
            reader.finish()
            if not reader.is_readable:
                return call.unread
        return call.settled(whole=self._is_whole)


class SocketMeter(Meter):
    """Each call gets a `usage` record when it ends."""

    def __init__(self, run: RunState, request: Request, checks: Sequence[UsageCheck]) -> None:
        super().__init__(run, request, checks)
        self._calls = SocketCalls(self._begin, self._settle)
        self._held: bytearray | None = bytearray()
        """None for the rest of a message that is too long to read."""
        self._sum: Usage | None = None

    async def admit(self) -> None:
        self._ledger.check(self._caps)
        self._note_the_session()

    async def admit_message(self) -> None:
        if call := self._asked():
            await self._ledger.admit(call, self._caps)
        else:
            self._ledger.check(self._caps)  # It may steer a call into a further one.
        self._calls.sent(call)
        self._note_the_session()

    def _note_the_session(self) -> None:
        if session := self._checks[-1].session:
            self._calls.is_a_session(session)

    def read_message(self, message: Message) -> None:
        if self._held is not None:
            self._held += message.data
            if len(self._held) > MAX_EVENT_BYTES:
                self._held = None
        if message.final:
            data, self._held = self._held, bytearray()
            for event in (data and documents_in(bytes(data))) or ():
                self._calls.read(event)

    def close(self) -> Usage | None:
        self._calls.close()
        return self._sum

    def _begin(self, estimate: Estimate) -> Charge:
        call = Charge(estimate, self._host, self._policies)
        self._ledger.begin(call)
        return call

    def _settle(self, call: Charge, usage: Usage) -> None:
        self._ledger.settle(call, usage)
        self._sum = (self._sum or Usage(calls=0)) + usage
        with suppress(Refused):  # The log is dead, and the run is stopping for that.
            self._run.record(UsageRecord(id=self.attempt_id or 0, usage=usage))


def meter_for(run: RunState, request: Request, route: Route) -> Meter | None:
    if not (checks := usage_checks(route.checks)):
        return None
    if request.websocket:
        return SocketMeter(run, request, checks)
    return RequestMeter(run, request, checks) if any(each.estimate for each in checks) else None
