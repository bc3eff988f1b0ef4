"""What one call used: its answer's own figures, or else both a guess and the most it can be."""

import time
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from egress.calls.usage.estimate import Estimate, likely_tokens
from egress.calls.usage.prices import Price, price_of
from egress.calls.usage.reports import new_report
from egress.calls.usage.tokens import Tokens
from egress.policy.model import Models
from egress.records import Usage

DEFAULT_WINDOW = 1_000_000
"""Tokens of input that a model takes, where the library does not say."""
HOSTED_INPUT = 100_000
"""Tokens that a call's hosted tools are taken to bring in."""
TOKENS_A_SECOND = 500
"""The fastest that a model is taken to reason, which a stream does not show."""
TOKENS_AFTER_A_CUT = 1024
"""What a model is taken to write before its provider notices that a stream was cut."""


class Charge:
    """`policies` are the `models` of the policy and of each ceiling. The highest price counts."""

    def __init__(self, estimate: Estimate, host: str, policies: Sequence[Models]) -> None:
        self._host, self._policies = host, policies
        self.estimate = estimate
        self.report = new_report(estimate.api)
        self._priced: tuple[tuple[Tokens, ...], Usage] | None = None

    @cached_property
    def most(self) -> Usage:
        into = self._most_input() + HOSTED_INPUT * self.estimate.hosted_tools
        return self._estimated(into, self.estimate.output)

    @property
    def so_far(self) -> Usage:
        """By the answer's latest figures."""
        tokens = self.report.tokens
        if not (self._priced and self._priced[0] is tokens):
            self._priced = tokens, self._usage(tokens)
        return self._priced[1]

    def _usage(self, tokens: Sequence[Tokens]) -> Usage:
        costs = [cost for each in tokens if (cost := self._cost(each)) is not None]
        return Usage(
            input_tokens=sum(each.input for each in tokens),
            output_tokens=sum(each.output for each in tokens),
            cost=round(sum(costs), 9) if costs else None,
            cached_tokens=sum(each.cache_read for each in tokens),
            model=self._model,
            unpriced=int(not costs),
        )

    @property
    def nothing(self) -> Usage:
        return Usage(cost=0.0, model=self._model)

    def settled(self, *, whole: bool) -> Usage:
        """`whole`: the answer came to its end, and was not cut by either side."""
        whole |= self.report.has_ended
        most = self.at_most(whole=whole)
        is_seen = (whole and not self.estimate.answers_later) or self.estimate.stops_when_cut
        return self._with_a_guess(most, is_seen=is_seen) if most.estimated else most

    @property
    def unread(self) -> Usage:
        """With an answer that could not be read."""
        return self._with_a_guess(self.most, is_seen=False)

    def _with_a_guess(self, most: Usage, *, is_seen: bool) -> Usage:
        """`is_seen`: the gateway saw about all the text that the model wrote."""
        known, estimate = self.so_far, self.estimate
        into = 0 if known.input_tokens else min(estimate.likely_input, most.input_tokens)
        out = likely_tokens(self.report.written) if is_seen else estimate.likely_output
        out = max(min(out, most.output_tokens - known.output_tokens), 0)
        return replace(
            known + self._usage([Tokens(input=into, output=out, tier=estimate.tier)]),
            estimated=True,
            calls=1,
            unpriced=most.unpriced,
            most_tokens=most.tokens,
            most_cost=most.cost,
        )

    def at_most(self, *, whole: bool) -> Usage:
        report, estimate = self.report, self.estimate
        if report.is_final and (whole or estimate.choices == 1):
            return self.so_far
        ended = whole and not estimate.answers_later
        if ended and report.is_current:
            return self.so_far
        if ended and report.failed and not report.written:
            return self.so_far if report.tokens else self.nothing
        known = self.so_far
        more = estimate.output - known.output_tokens
        if ended or estimate.stops_when_cut:
            unseen = int((time.monotonic() - report.since) * TOKENS_A_SECOND)
            after = 0 if ended else TOKENS_AFTER_A_CUT
            more = min(more, max(report.written, unseen * estimate.choices) + after)
        into = 0 if known.input_tokens else self._most_input()
        if report.may_have_run_a_tool or not estimate.stops_when_cut:
            into += HOSTED_INPUT * estimate.hosted_tools
        rest = self._estimated(into, max(more, 0))
        return replace(known + rest, model=self._model, calls=1, unpriced=rest.unpriced)

    @property
    def _model(self) -> str | None:
        named = (each.model for each in self.report.tokens)
        return next(iter(self.estimate.models), None) or next(named, None)

    def _most_input(self) -> int:
        shown, unseen = self.estimate.input, self.estimate.unseen_inputs
        if not unseen:
            return shown
        windows = [price.info.context_window for price in self._prices(*self.estimate.models)]
        window = max((each or DEFAULT_WINDOW for each in windows), default=DEFAULT_WINDOW)
        # A file's base64 is far longer than its tokens.
        return max(window * unseen, min(shown, DEFAULT_WINDOW * unseen))

    def _estimated(self, into: int, out: int) -> Usage:
        """At the highest rates that could apply."""
        plain = Tokens(input=into, output=out, tier=self.estimate.tier)
        dearest = replace(plain, cache_write=into, cache_write_1h=into, output_image=out)
        prices = self._prices(*self.estimate.models)
        costs = [price.cost(tokens) for price in prices for tokens in (plain, dearest)]
        cost = round(max(costs), 9) if costs else None
        return Usage(into, out, cost, model=self._model, estimated=True, unpriced=int(not costs))

    def _cost(self, tokens: Tokens) -> float | None:
        """An alias can stand for a dearer model than its name says, and the answer names that."""
        prices = self._prices(*self.estimate.models[:1])
        named = self._prices(tokens.model) if tokens.model else []
        if tokens.model in self.estimate.models[1:]:
            prices = named or prices
        elif not (prices and all(price.from_policy for price in prices)):
            prices += named
        return max((price.cost(tokens) for price in prices), default=None)

    def _prices(self, *models: str) -> list[Price]:
        found = (
            price_of(model, self.estimate.api, self._host, policy)
            for model in models
            for policy in self._policies
        )
        return list({id(price): price for price in found if price}.values())
