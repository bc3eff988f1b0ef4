"""For `replay`: a run's calls to models under other caps and prices."""

from msgspec import structs

from egress.calls.usage.caps import caps_in
from egress.calls.usage.check import UsageCheck, usage_checks
from egress.calls.usage.prices import price_of
from egress.calls.usage.tokens import Tokens
from egress.policy.decision import Reason
from egress.policy.model import Models, Policy
from egress.policy.route import Route
from egress.records import Call, Usage
from egress.review.entries import Decided


def cap_terms(models: Models) -> object:
    """Equal where two policies would end calls at the same point."""
    return models.max_tokens, models.max_cost, models.prices if models.max_cost else ()


class Recount:
    """Give it the attempts in order. A call begins only if those before it reach no cap."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self._models = new.models
        self._is_same = cap_terms(old.models) == cap_terms(new.models)
        self._same_prices = old.models.prices == new.models.prices
        self._caps = caps_in([new.models])
        self._used = Usage(calls=0)

    def refusal(self, entry: Decided, route: Route, calls: list[Call]) -> Reason | None:
        """For an attempt that nothing else would refuse. If there is none, it is counted."""
        usage = entry.response.usage if entry.response else None
        by_a_cap = (entry.record.rule or "").startswith("models.max_")
        checks = [each for each in usage_checks(route.checks) if not each.models.is_ceilings]
        if self._is_same or not (checks and (usage or by_a_cap)):
            return None
        if calls and checks[0].without_a_price(calls, entry.host or ""):
            return Reason.MODEL_NOT_ALLOWED
        if self.is_reached:
            return Reason.BUDGET_EXCEEDED
        if usage:
            self._used += self._priced(usage, checks[0], entry.host or "")
        return None

    @property
    def is_reached(self) -> bool:
        return any(cap.is_reached_by(self._used) for cap in self._caps)

    def _priced(self, usage: Usage, check: UsageCheck, host: str) -> Usage:
        if self._same_prices or not usage.model:
            return usage
        price = price_of(usage.model, check.api, host, self._models)
        tokens = Tokens(
            input=usage.input_tokens, output=usage.output_tokens, cache_read=usage.cached_tokens
        )
        if not price:
            return usage
        # The log does not say how much of an estimate's margin is output, which costs more.
        cost = price.cost(tokens)
        most = cost * usage.tokens_at_most / max(usage.tokens, 1)
        return structs.replace(usage, cost=cost, most_cost=most)
