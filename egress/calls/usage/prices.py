"""Prices, from the policy or else from the data that comes with genai-prices.

That library fetches only if its `UpdatePrices` is started, and Egress never starts it. It takes a
quarter of a second to import, so that is left to a run's first call.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from egress.calls.usage.tokens import Tokens
from egress.policy.model import ModelApi, ModelPrice, Models
from egress.policy.names import is_listed

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, Provider

_MAKERS: dict[ModelApi, str] = {"anthropic": "anthropic", "openai": "openai", "gemini": "google"}
_VERSION = re.compile(r"[-@](?:latest|preview|exp|\d{8}|\d{4}-\d\d-\d\d|\d\d-\d{2,4}|\d{3,4})$")


class Price(Struct, frozen=True):
    """Of one model."""

    info: "ModelInfo"
    from_policy: bool = False

    def cost(self, tokens: Tokens) -> float:
        """In US dollars."""
        from genai_prices import Usage

        tier = {"service_tier": tokens.tier, "speed": tokens.tier} if tokens.tier else None
        rates = self.info.get_prices(datetime.now(UTC), tier)
        whole = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "web_searches": tokens.searches,
        }
        parts = {
            "cache_read_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
            "cache_write_1h_tokens": tokens.cache_write_1h,
            "input_audio_tokens": tokens.input_audio,
            "cache_audio_read_tokens": max(
                tokens.input_audio + tokens.cache_read - tokens.input, 0
            ),
            "output_audio_tokens": tokens.output_audio,
            "output_image_tokens": tokens.output_image,
        }
        with suppress(ValueError):  # The parts are more than their whole.
            return float(rates.calc_price(Usage(**whole, **parts))["total_price"])
        return float(rates.calc_price(Usage(**whole))["total_price"])


def load() -> None:
    _providers()


def is_loaded() -> bool:
    return _providers.cache_info().currsize > 0


def price_of(model: str, api: ModelApi, host: str, models: Models) -> Price | None:
    """A name of `models.prices` comes before a pattern, and that before the library."""
    listed = [each for each in models.prices if is_listed(model, [each.name])]
    if listed:
        return _from_policy(min(listed, key=lambda each: each.name != model))
    return _from_library(model.lower(), api, host)


@lru_cache(maxsize=256)
def _from_policy(given: ModelPrice) -> Price:
    from genai_prices import types

    rates = {
        "input_mtok": given.input,
        "output_mtok": given.output,
        "cache_read_mtok": given.cache_read,
        "cache_write_mtok": given.cache_write,
    }
    prices = types.ModelPrice(**{k: Decimal(str(v)) for k, v in rates.items() if v is not None})
    return Price(types.ModelInfo(given.name, types.ClauseEquals(given.name), prices=prices), True)


@cache
def _providers() -> "list[Provider]":
    from genai_prices.data import providers

    return providers


@lru_cache(maxsize=1024)
def _from_library(model: str, api: ModelApi, host: str) -> Price | None:
    """A host that the library does not know is taken to resell at the makers' prices."""
    everyone = _providers()
    sellers = [each for each in everyone if re.match(each.api_pattern, f"https://{host}/")]
    makers = (_MAKERS[api], *_MAKERS.values())
    for seller in sellers or [each for name in makers for each in everyone if each.id == name]:
        info = seller.find_model(model, all_providers=everyone)
        if info and _is_named(info, model) and _is_priced_by_tokens(info):
            return Price(info)
    return None


def _is_named(info: "ModelInfo", model: str) -> bool:
    """The library matches a mere start too, and would take claude-opus-4-10 for 4-1."""
    names = {info.id.lower(), *_spellings(info.match)}
    while model not in names:
        model, found = _VERSION.subn("", model)
        if not found:
            return False
    return True


def _spellings(clause: "MatchLogic") -> Iterator[str]:
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            yield from (name for each in value for name in _spellings(each))
        elif kind != "regex":
            yield value.lower()


def _is_priced_by_tokens(info: "ModelInfo") -> bool:
    """One with no rate at all is free. Hours, pages and characters are not counted here."""
    rates = info.get_prices(datetime.now(UTC))
    return rates.input_mtok is not None or not any(vars(rates).values())
