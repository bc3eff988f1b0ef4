"""The most that a call can use, as far as its request shows."""

import re
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from egress.policy.body import Sent, member
from egress.policy.model import ModelApi

DEFAULT_OUTPUT = 128_000
"""Tokens, for a call that sets no limit of its own. Few models write more in one answer."""
MOST_OUTPUT = 1_000_000
"""A higher limit counts as this."""
MOST_CHOICES = 128
"""Answers to one prompt. No API gives more."""
TOOLS_PROMPT = 2000
"""Tokens that a provider may add to a prompt, to tell the model of its tools."""

_PLAIN_PATH = re.compile(r"[\w./@:-]*", re.ASCII)
_FREE = re.compile(r"/messages/count_tokens$|/responses/input_tokens$|:countTokens$|/moderations$")
_BATCH = re.compile(r"(?i)/batches/*$|batchGenerateContent|asyncBatch|batchPredictionJobs")
_JOBS = re.compile(
    r"(?i)/(?:runs|fine_tuning|videos|realtime|sessions|tunedModels|tuningJobs)(?:/|$)|LongRunning"
)
_EMBEDS = re.compile(r"/embeddings$|:embedContent$|:batchEmbedContents$")
_ANSWERS = re.compile(
    r"/(?:messages|responses(?:/compact)?|completions|interactions)$"
    r"|:(?:generateContent|streamGenerateContent|rawPredict|streamRawPredict)$"
)
# A quote within a JSON text is escaped, so these match only keys and whole values.
_MORE_THAN_TEXT = re.compile(
    rb'"(?:type"\s*:\s*"(?:image|document|file|audio|video|input_(?!text)|item_reference|compaction'
    rb"|computer_screenshot|web_|url_|google_|code_|mcp|retrieval|advisor)"
    rb"|(?:previous_(?:response|interaction)_id|cached_?[cC]ontent|conversation|container|agent"
    rb'|thread)"\s*:\s*["{]'
    rb"|(?:prompt|web_search_options|(?:inline|file)_?[dD]ata|url_?[cC]ontext|google_?[sSmM]\w+"
    rb'|code_?[eE]xecution|file_?[sS]earch|retrieval)"\s*:\s*\{(?!\s*"(?:type|description)"))'
)
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_STANDARD_TIERS = (None, "auto", "default", "standard", "standard_only")


class Estimate(Struct, frozen=True, kw_only=True):
    models: tuple[str, ...] = ()
    """The one that it asks for, and then any other that it names."""
    input: int
    """The request's bytes, since a token of text is at least one byte."""
    unseen_inputs: int = 0
    """Prompts with more than their text: files, stored state, or what a hosted tool finds."""
    output: int
    choices: int = 1
    tier: str | None = None
    stops_when_cut: bool = False
    """Any other call goes on at the provider once it has been sent."""
    answers_later: bool = False
    """Its work may go on after its answer has ended."""
    is_batch: bool = False
    stream_id: str | None = None
    """In a WebSocket, the calls that share one are answered in turn."""


class Uncountable(Exception):
    """The text completes "tokens cannot be counted in"."""


def estimate_of(api: ModelApi, sent: Sent, models: tuple[str, ...]) -> Estimate | None:
    """None if it costs nothing. Raises Refused and Uncountable."""
    path = sent.request.path
    if sent.request.websocket and (api != "openai" or "realtime" in path.lower()):
        raise Uncountable("a WebSocket other than that of OpenAI's Responses")
    # Any other spelling could reach another endpoint than the one that it seems to name.
    path = path if _PLAIN_PATH.fullmatch(path) else ""
    if not sent.body or (_FREE.search(path) and not sent.is_message):
        return None
    if sent.is_message:
        is_call = _at(sent.json, "type") == "response.create"
        return _of_call(api, sent, "/responses", models) if is_call else None
    if _JOBS.search(unquote(sent.request.path)):
        raise Uncountable("a job or a session that runs at the provider")
    if _BATCH.search(unquote(sent.request.path)):
        return _of_batch(api, sent, models)
    if models or _ANSWERS.search(path) or "/images/" in path or not path:
        return _of_call(api, sent, path, models)
    return None


def _of_call(api: ModelApi, sent: Sent, path: str, models: tuple[str, ...]) -> Estimate:
    body, embeds = sent.json, bool(_EMBEDS.search(path))
    later = bool(_at(body, "background")) or not (embeds or _ANSWERS.search(path))
    streams = sent.is_message or _at(body, "stream") is True or ":stream" in path
    if api == "gemini" and ":generateContent" in path:
        streams = False
    tier = next((t for t in (_at(body, "speed"), _at(body, "service_tier")) if _is_tier(t)), None)
    stream_id = _at(body, "stream_id")
    return Estimate(
        models=models,
        input=len(sent.data) + TOOLS_PROMPT * bool(_at(body, "tools")),
        unseen_inputs=_has_more_than_text(sent.data),
        output=0 if embeds else _limit(api, path, body) * _choices(body),
        choices=_choices(body),
        tier=tier,
        stops_when_cut=streams and not later,
        answers_later=later,
        stream_id=stream_id if isinstance(stream_id, str) else None,
    )


def _of_batch(api: ModelApi, sent: Sent, models: tuple[str, ...]) -> Estimate:
    items, key = None, "params"
    if api == "anthropic":
        items = _at(sent.json, "requests")
    elif api == "gemini" and not _at(sent.json, "batch", "input_config", "file_name"):
        items, key = _at(sent.json, "batch", "input_config", "requests", "requests"), "request"
    if not isinstance(items, list):
        raise Uncountable("a batch whose calls are in a file")
    calls = [_at(item, key) for item in items]
    return Estimate(
        models=models,
        input=len(sent.data) + TOOLS_PROMPT * sum(bool(_at(call, "tools")) for call in calls),
        unseen_inputs=_has_more_than_text(sent.data) * len(calls),
        output=sum(_limit(api, "", call) * _choices(call) for call in calls),
        answers_later=True,
        is_batch=True,
    )


def _limit(api: ModelApi, path: str, body: object) -> int:
    """Only a key that this endpoint heeds is believed."""
    if api == "gemini":
        given = [_at(body, "generation_config", "max_output_tokens")]
    elif api == "anthropic":
        given = [_at(body, "max_tokens")]
    elif path.endswith("/completions"):
        given = [_at(body, "max_completion_tokens"), _at(body, "max_tokens")]
    else:
        given = [_at(body, "max_output_tokens")] if path.endswith("/responses") else []
    limits = [_count(each, MOST_OUTPUT) for each in given if each is not None]
    return max(limits, default=0) or DEFAULT_OUTPUT


def _choices(body: object) -> int:
    given = _at(body, "n"), _at(body, "best_of"), _at(body, "generation_config", "candidate_count")
    counts = [_count(each, MOST_CHOICES) for each in given if each is not None]
    return max([1, *counts])


def _count(value: object, most: int) -> int:
    """What is no plain count, such as "9" or -1, could be read as anything."""
    if isinstance(value, int | float) and 0 <= value <= most and value == int(value):
        return int(value)
    return most


def _is_tier(value: object) -> bool:
    return isinstance(value, str) and value not in _STANDARD_TIERS


def _has_more_than_text(data: bytes) -> bool:
    return bool(_MORE_THAN_TEXT.search(data) or _ESCAPED_LETTER.search(data))


def _at(value: Any, *keys: str) -> Any:
    """Google's APIs take each key in camel case too. Of two spellings, neither is believed."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        first, *rest = key.split("_")
        spellings = {key, first + "".join(map(str.capitalize, rest))} if len(keys) > 1 else {key}
        found = [each for name in spellings if (each := member(value, name)) is not None]
        if len(found) > 1:
            return "either"
        value = found[0] if found else None
    return value
