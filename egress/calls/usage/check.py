"""The check that lets a call through only if it can be counted against the caps."""

from collections.abc import Iterable, Sequence

from egress.calls.usage import prices
from egress.calls.usage.caps import caps_in
from egress.calls.usage.estimate import Estimate, Uncountable, estimate_of, estimate_of_a_turn
from egress.policy.body import BodyCheck, Sent, Verdict
from egress.policy.decision import Decision, Reason
from egress.policy.inline_yaml import flow
from egress.policy.model import ModelApi, Models
from egress.records import Call

_HIGH_PRICES = {"input": 15, "output": 75}


class UsageCheck(BodyCheck):
    """It comes after the check that finds the request's models."""

    def __init__(self, api: ModelApi, models: Models) -> None:
        self.api: ModelApi = api
        self.models = models
        self.estimate: Estimate | None = None
        """Of the latest request or message that it passed. None if that is free."""
        self.session: Estimate | None = None
        """Of each call, in a WebSocket that names its model once and whose calls come unasked."""

    @property
    def is_slow(self) -> bool:
        return not prices.is_loaded()

    def decide(self, sent: Sent) -> Verdict:
        self.estimate = None
        models = tuple(dict.fromkeys(call.model for call in sent.calls if call.model))
        try:
            estimate = estimate_of(self.api, sent, models)
        except Uncountable as what:
            if not (caps := caps_in([self.models])):
                if sent.request.websocket and models and not self.session:
                    prices.load()
                    self.session = estimate_of_a_turn(self.api, models)
                return Verdict()
            message = f"models has a {caps[0].key}, and tokens cannot be counted in {what}."
            return self._refusal(caps[0].key, Reason.UNINSPECTABLE, message)
        if estimate or sent.request.websocket:
            prices.load()
        if estimate and (refusal := self.without_a_price(sent.calls, sent.request.host)):
            return refusal
        self.estimate = estimate
        return Verdict()

    def without_a_price(self, calls: Sequence[Call], host: str) -> Verdict | None:
        if self.models.max_cost is None:
            return None
        models = dict.fromkeys(call.model or "" for call in calls)
        if not models or "" in models:
            message = "models has a max_cost, and this call names no model, so it has no price."
            return self._refusal("max_cost", Reason.MODEL_NOT_ALLOWED, message)
        unpriced = [m for m in models if not prices.price_of(m, self.api, host, self.models)]
        if not unpriced:
            return None
        message = (
            f"models has a max_cost, and no price is known for {', '.join(unpriced)}. Give its own "
            "in models.prices, in US dollars for a million tokens."
        )
        fix = f"models: {flow({'prices': dict.fromkeys(unpriced, _HIGH_PRICES)})}"
        is_pattern = "*" in "".join(unpriced)
        return self._refusal(
            "max_cost", Reason.MODEL_NOT_ALLOWED, message, None if is_pattern else fix
        )

    def _refusal(self, key: str, reason: Reason, message: str, fix: str | None = None) -> Verdict:
        rule, source = f"models.{key}", self.models.source
        return Verdict(
            refusal=Decision(reason=reason, message=message, fix=fix, rule=rule, source=source)
        )


def usage_checks(checks: Iterable[BodyCheck]) -> list[UsageCheck]:
    return [check for check in checks if isinstance(check, UsageCheck)]
