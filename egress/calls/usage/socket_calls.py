"""Tells which of a WebSocket's calls each event belongs to."""

from collections.abc import Callable

from msgspec.structs import replace

from egress.calls.usage.charge import Charge
from egress.calls.usage.estimate import Estimate
from egress.calls.usage.reports import Document
from egress.records import Usage

_BEGINS = ("response.created", "response.in_progress")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class SocketCalls:
    """Calls with one `stream_id` are answered in turn. An error does not say what it answers."""

    def __init__(
        self, begin: Callable[[Estimate], Charge], settle: Callable[[Charge, Usage], None]
    ) -> None:
        self._begin, self._settle = begin, settle
        self._waiting: list[Charge] = []
        self._running: dict[str | None, Charge] = {}
        self._largest = Estimate(api="openai", input=0, output=0, stops_when_cut=True)
        self._other_messages = 0
        """Those that were no calls. The workload could send one only to draw an error."""

    def sent(self, call: Charge | None) -> None:
        if call is None:
            self._other_messages += 1
            return
        self._waiting.append(call)
        self._largest = replace(
            call.estimate, output=max(call.estimate.output, self._largest.output), unseen_inputs=1
        )

    def is_a_session(self, turn: Estimate) -> None:
        """As with OpenAI's Realtime and Gemini's Live, where the provider begins each call."""
        self._largest = turn

    def read(self, event: Document) -> None:
        if self._largest.api == "gemini":
            if event.get("usageMetadata"):  # Nothing else marks a call.
                call = self._begin(self._largest)
                call.report.read(event)
                self._settle(call, call.so_far)
            return
        kind, stream = str(event.get("type")), event.get("stream_id")
        stream = stream if isinstance(stream, str) else None
        if kind == "error":
            self._failed(stream)
            return
        if kind == "response.created" and stream in self._running:
            self._end(stream, whole=False)
        if stream not in self._running:
            if not (kind in _BEGINS or kind in _ENDS or kind.endswith(".delta")):
                return
            self._running[stream] = self._next(stream)
        self._running[stream].report.read(event)
        if kind in _ENDS:
            self._end(stream, whole=True)

    def close(self) -> None:
        open_calls = [*self._running.values(), *self._waiting]
        self._running, self._waiting = {}, []
        for call in open_calls:
            self._settle(call, call.settled(whole=False))

    def _next(self, stream: str | None) -> Charge:
        """The provider also begins calls by itself, as after `response.steer`."""
        call = next(iter(self._waiting_in(stream) or self._waiting_in(None)), None)
        if call is None:
            return self._begin(self._largest)
        self._waiting.remove(call)
        call.report.restart()
        return call

    def _waiting_in(self, stream: str | None) -> list[Charge]:
        return [call for call in self._waiting if call.estimate.stream_id == stream]

    def _failed(self, stream: str | None) -> None:
        if self._other_messages:
            self._other_messages -= 1
        elif waiting := self._waiting_in(stream):
            call = min(waiting, key=lambda each: each.most.tokens)
            self._waiting.remove(call)
            self._settle(call, call.nothing)
        elif stream in self._running:
            self._end(stream, whole=False)

    def _end(self, stream: str | None, *, whole: bool) -> None:
        call = self._running.pop(stream)
        self._settle(call, call.settled(whole=whole))
