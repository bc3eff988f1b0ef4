"""A run's use of models, and the rule by which a further call may begin.

A call begins only if no cap is reached even when every call in flight uses its most. So calls
side by side pass a cap by no more than they would one after another: by the last call alone.
"""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from egress.policy.decision import Refused
from egress.records import Usage

if TYPE_CHECKING:
    from egress.calls.usage.caps import Cap
    from egress.calls.usage.charge import Charge
    from egress.calls.usage.estimate import Estimate

WAIT_SECONDS = 300.0
"""For calls in flight to end. The SDKs give up after twice as long."""
RETRY_SECONDS = 10
MOST_REMEMBERED = 10_000
"""Answers whose lengths are kept, for the calls that follow on from them."""
_WHY_ESTIMATED = (
    ". A call whose answer lacks its figures, as a stream does if it is cut or is a Chat stream "
    "without stream_options.include_usage, counts for the most that it can have used"
)


class Ledger:
    def __init__(self) -> None:
        self.settled = Usage(calls=0)
        """By the calls that have ended."""
        self._in_flight: set[Charge] = set()
        self._lengths: dict[str, Usage] = {}
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()
        """Calls wait in the order in which they came."""

    @property
    def used(self) -> Usage:
        """With what the calls in flight have reported."""
        reported = (call.so_far for call in self._in_flight if call.report.tokens)
        return sum(reported, self.settled)

    def check(self, caps: "Sequence[Cap]") -> None:
        """Raises Refused if one is reached."""
        used = self.used if caps else self.settled
        for cap in caps:
            if cap.is_reached_by(used):
                amount = cap.in_words(cap.part_of(used))
                amount = f"up to {amount}{_WHY_ESTIMATED}" if used.estimated else amount
                raise Refused(cap.refusal(f"this run has used {amount}"))

    def with_history(self, estimate: "Estimate") -> "Estimate":
        """With the conversation that it follows on from, if this run has seen that."""
        if not estimate.follows:
            return estimate
        if not (before := self._lengths.get(estimate.follows)):
            return replace(estimate, unseen_inputs=1)
        most, likely = estimate.input + before.tokens_at_most, estimate.likely_input + before.tokens
        return replace(estimate, input=most, likely_input=likely)

    async def admit(self, call: "Charge", caps: "Sequence[Cap]") -> None:
        """Waits until the call may begin, or raises Refused."""
        try:
            async with asyncio.timeout(WAIT_SECONDS), self._turn:
                while self._in_the_way(call, caps):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            if cap := self._in_the_way(call, caps):
                why = "the calls that are still in flight could use all that is left"
                raise Refused(cap.refusal(why, RETRY_SECONDS)) from None
        self.begin(call)

    def begin(self, call: "Charge") -> None:
        call.report.restart()
        self._in_flight.add(call)

    def reported(self) -> None:
        """A call in flight has new figures, which may reach a cap."""
        self._changed.set()

    def settle(self, call: "Charge", usage: Usage | None) -> None:
        """None for a call that never left."""
        self._in_flight.discard(call)
        if usage:
            self.settled += usage
            if call.report.id and usage.tokens_at_most:
                self._lengths[call.report.id] = usage
            if len(self._lengths) > MOST_REMEMBERED:
                del self._lengths[next(iter(self._lengths))]
        self._changed.set()

    def _in_the_way(self, call: "Charge", caps: "Sequence[Cap]") -> "Cap | None":
        """A cap that the calls in flight could reach. Raises Refused."""
        if not caps:
            return None
        self.check(caps)
        most = sum((each.most for each in self._in_flight), self.settled)
        if not call.estimate.is_batch:
            return next((cap for cap in caps if cap.is_reached_by(most)), None)
        # A batch is any number of calls, so all of it must fit.
        for cap in caps:
            if cap.part_of(self.settled + call.most) > cap.limit:
                amount = cap.in_words(cap.part_of(call.most))
                raise Refused(cap.refusal(f"this batch could use {amount}, more than is left"))
        return next((cap for cap in caps if cap.part_of(most + call.most) > cap.limit), None)
