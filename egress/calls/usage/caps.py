"""`max_tokens` and `max_cost`, for the gateway, `explain`, `replay` and `watch` alike."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason
from egress.policy.model import Models, Policy
from egress.policy.units import format_cost
from egress.records import Usage


class Cap(Struct, frozen=True):
    key: Literal["max_tokens", "max_cost"]
    limit: float
    source: str
    is_ceilings: bool = False

    def part_of(self, usage: Usage) -> float:
        return usage.tokens_at_most if self.key == "max_tokens" else usage.cost_at_most

    def is_reached_by(self, usage: Usage) -> bool:
        return self.part_of(usage) >= self.limit

    def in_words(self, amount: float) -> str:
        return f"{amount:,.0f} tokens" if self.key == "max_tokens" else format_cost(amount)

    def refusal(self, why: str, retry_after: int | None = None) -> Decision:
        """`why` completes "The max_cost of models is $5, and"."""
        refusal = Decision(
            reason=Reason.BUDGET_EXCEEDED,
            message=f"The {self.key} of models is {self.in_words(self.limit)}, and {why}.",
            rule=f"models.{self.key}",
            source=self.source,
            retry_after=retry_after,
        )
        return by_ceiling(refusal, self.source) if self.is_ceilings else refusal


def caps_in(policies: Iterable[Models]) -> tuple[Cap, ...]:
    caps: list[Cap] = []
    for models in policies:
        if models.max_tokens is not None:
            caps.append(Cap("max_tokens", models.max_tokens, models.source, models.is_ceilings))
        if models.max_cost is not None:
            caps.append(Cap("max_cost", models.max_cost, models.source, models.is_ceilings))
    return tuple(dict.fromkeys(caps))


def caps_of(policy: Policy) -> tuple[Cap, ...]:
    return caps_in([policy.models, *(each.policy.models for each in policy.ceilings)])
