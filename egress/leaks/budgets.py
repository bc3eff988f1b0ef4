"""`max_upload` and `max_rate`: what cannot be recognised can still be bounded."""

import math
import threading
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from egress.policy.ceiling import CEILING_RULE, by_ceiling
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.model import Rule
from egress.policy.units import format_duration, format_size


class Budgets:
    """What is refused uses up nothing, under any of its rules."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._sent: defaultdict[Rule, int] = defaultdict(int)
        self._times: defaultdict[Rule, deque[float]] = defaultdict(deque)
        self._too_large: dict[Rule, str] = {}

    def admit(self, rules: Iterable[Rule], size: int) -> None:
        """Counts a request and its first bytes, or raises Refused."""
        limited = [r for r in dict.fromkeys(rules) if r.max_rate or r.max_upload is not None]
        if not limited:
            return
        with self._lock:
            now = self._clock()
            # First, since a client that is told to wait must not then find that it cannot help.
            self._check_size(limited, size)
            self._check_rates(limited, now)
            self._take(limited, size)
            for rule in limited:
                if rule.max_rate:
                    self._times[rule].append(now)

    def spend(self, rules: Iterable[Rule], size: int) -> None:
        """Counts more bytes of an admitted request, or raises Refused."""
        if limited := [rule for rule in dict.fromkeys(rules) if rule.max_upload is not None]:
            with self._lock:
                self._check_size(limited, size)
                self._take(limited, size)

    def spent(self, rule: Rule) -> str | None:
        """Why this rule's budget refuses requests at present, if it does."""
        with self._lock:
            try:
                self._check_size([rule], 1)
                self._check_rates([rule], self._clock())
            except Refused as refused:
                return refused.decision.message
            return self._too_large.get(rule)

    def used(self, rule: Rule) -> tuple[int, int]:
        """The bytes sent under this rule, and the requests in its max_rate's present period."""
        with self._lock:
            times = self._times.get(rule, ())
            since = self._clock() - (rule.max_rate.seconds if rule.max_rate else 0)
            return self._sent.get(rule, 0), len(times) - bisect_right(times, since)

    def _check_rates(self, rules: list[Rule], now: float) -> None:
        reached = []
        for rule in rules:
            if rate := rule.max_rate:
                times = self._times[rule]
                while times and times[0] <= now - rate.seconds:
                    times.popleft()
                if len(times) >= rate.requests:
                    limit = f"{rate.requests} requests in {format_duration(rate.seconds)}"
                    message = f"The max_rate of {rule.host} ({limit}) has been reached."
                    wait = math.ceil(times[0] + rate.seconds - now) if times else None
                    reached.append(_exceeded(rule, message, wait))
        if reached:
            raise max(reached, key=lambda refused: refused.decision.retry_after or math.inf)

    def _check_size(self, rules: list[Rule], size: int) -> None:
        for rule in rules:
            if rule.max_upload is not None and self._sent[rule] + size > rule.max_upload:
                limit, sent = format_size(rule.max_upload), format_size(self._sent[rule])
                message = f"The max_upload of {rule.host} is {limit}, and {sent} has been sent"
                self._too_large[rule] = f"{message}."
                raise _exceeded(rule, f"{message}: there is no room for this request.")

    def _take(self, rules: list[Rule], size: int) -> None:
        for rule in rules:
            self._sent[rule] += size


def _exceeded(rule: Rule, message: str, retry_after: int | None = None) -> Refused:
    refusal = Decision(reason=Reason.BUDGET_EXCEEDED, message=message, retry_after=retry_after)
    if rule.text == CEILING_RULE:
        return Refused(by_ceiling(refusal, rule.source))
    return Refused(replace(refusal, rule=rule.text, source=rule.source))
