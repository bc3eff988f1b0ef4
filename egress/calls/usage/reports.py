"""What each API's answers say of their use. An answer is one JSON document, or many in turn.

Only the provider's own places are read: a model can be told to write `usage` anywhere else.
"""

import json
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, TypedDict

import msgspec
from msgspec.structs import replace

from egress.calls.usage.tokens import Tokens
from egress.policy.body import MAX_NAME
from egress.policy.model import ModelApi

MOST_COUNTED = 10**12
"""No figure of an answer counts for more, so that every sum fits in the log."""
_UNFINISHED = ("queued", "in_progress")
_TURNS = ("message", "fallback_message")
_NOT_WRITTEN = frozenset({"type", "role", "id", "finish_reason", "signature", "thoughtSignature"})

Document = dict[str, Any]
_KEYS = (
    *("id", "type", "event_type", "stream_id", "model", "status", "service_tier", "error", "usage"),
    *("message", "response", "interaction", "metadata", "delta", "choices", "output"),
    *("content_block", "candidates", "usageMetadata", "modelVersion"),
)
_Wanted = TypedDict("_Wanted", dict.fromkeys(_KEYS, Any), total=False)  # type: ignore[misc]
_DECODER = msgspec.json.Decoder(_Wanted | list[_Wanted])


def documents_in(data: bytes) -> list[Document] | None:
    """Those of an array, or the one. None if it is not JSON."""
    try:
        found: Any = _DECODER.decode(data)
    except (ValueError, RecursionError):
        found = None
        with suppress(ValueError, RecursionError):  # This takes half of a surrogate pair.
            found = json.loads(data.decode("utf-8-sig", "replace"))
    if isinstance(found, list):
        return [each for each in found if isinstance(each, dict)]
    return [found] if isinstance(found, dict) else None


class Report(ABC):
    """What one call's answer has said so far."""

    def __init__(self) -> None:
        self.tokens: tuple[Tokens, ...] = ()
        """The latest figures: the call's own, and then those of any step that is billed apart."""
        self.is_final = False
        self.is_current = False
        """Nothing was written after those figures."""
        self.has_ended = False
        """By its own words. A client may then hang up before the connection shows the end."""
        self.failed = False
        self.id: str | None = None
        """By which a later call can follow on from it."""
        self.may_have_run_a_tool = True
        """At the provider. Some streams show each one that runs."""
        self.written = 0
        """Bytes that the model wrote since the count of its output last grew."""
        self.since = time.monotonic()
        """When it grew, or else the call began."""

    def restart(self) -> None:
        """The call begins only now, after a wait."""
        self.since = time.monotonic()

    def read(self, document: Document) -> None:
        self.failed |= bool(document.get("error")) or document.get("type") == "error"
        self._read(document)

    @abstractmethod
    def _read(self, document: Document) -> None: ...

    def add_written(self, size: int) -> None:
        if size:
            self.written += size
            self.is_final = self.is_current = False

    def _wrote(self, value: object) -> None:
        self.add_written(_size(value))

    def _reported(self, *tokens: Tokens, final: bool) -> None:
        # Until the last chunk, some models repeat a figure that leaves the new text out.
        if sum(each.output for each in tokens) > sum(each.output for each in self.tokens):
            self.written, self.since = 0, time.monotonic()
        self.tokens, self.is_final, self.is_current = tokens, final, True


class _Anthropic(Report):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Document = {}
        self._model: str | None = None

    def _read(self, document: Document) -> None:
        kind, message = document.get("type"), _object(document, "message") or document
        self.has_ended |= kind == "message_stop"
        if kind == "message_start":
            self.may_have_run_a_tool = False
        if kind == "content_block_start":
            block = str(_object(document, "content_block").get("type"))
            self.may_have_run_a_tool |= block.endswith("_tool_use")
        elif kind == "content_block_delta":
            self._wrote(document.get("delta"))
        elif usage := _object(message, "usage"):
            self._model = _name(message, "model") or self._model
            # A delta's figures are the totals so far, and it omits those that stand.
            self._usage |= {key: usage[key] for key in _ANTHROPIC_KEYS if usage.get(key)}
            stopped = bool(_object(document, "delta").get("stop_reason"))
            self._reported(*self._steps(), final=stopped or kind == "message")

    def _steps(self) -> list[Tokens]:
        """The top figures are the sum of the call's own turns, without any other step."""
        usage = self._usage
        tier = "fast" if usage.get("speed") == "fast" else None
        own = _anthropic_tokens(usage, self._model, tier)
        steps = _objects(usage, "iterations")
        turns = [each for each in steps if each.get("type") in _TURNS]
        apart = [each for each in steps if each.get("type") not in _TURNS]
        # After a fallback they may be those of the last turn alone.
        if sum(_number(each, "output_tokens") for each in turns) > own.output:
            own, apart = Tokens(model=self._model, searches=own.searches), steps
        return [own, *(_anthropic_tokens(s, _name(s, "model") or own.model, tier) for s in apart)]


_ANTHROPIC_KEYS = (
    *("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    *("cache_creation", "server_tool_use", "iterations", "speed"),
)


def _anthropic_tokens(usage: Document, model: str | None, tier: str | None) -> Tokens:
    read = _number(usage, "cache_read_input_tokens")
    written = _number(usage, "cache_creation_input_tokens")
    return Tokens(
        input=_number(usage, "input_tokens") + read + written,
        output=_number(usage, "output_tokens"),
        cache_read=read,
        cache_write=written,
        cache_write_1h=_number(_object(usage, "cache_creation"), "ephemeral_1h_input_tokens"),
        searches=_number(_object(usage, "server_tool_use"), "web_search_requests"),
        model=model,
        tier=tier,
    )


class _OpenAI(Report):
    """Responses, Chat Completions, Realtime and embeddings."""

    def _read(self, document: Document) -> None:
        answer, choices = _object(document, "response") or document, _objects(document, "choices")
        self.failed |= answer.get("status") == "failed"
        self.id = _name(answer, "id") or self.id
        if (kind := str(document.get("type"))) == "response.created":
            self.may_have_run_a_tool = False
        self.may_have_run_a_tool |= "_call." in kind
        self._wrote(document.get("delta") or choices or document.get("output"))
        usage = _object(answer, "usage")
        if not usage or answer.get("status") in _UNFINISHED:
            return
        is_chat = "prompt_tokens" in usage
        into, out = ("prompt", "completion") if is_chat else ("input", "output")
        of_input, of_output = (
            _object(usage, f"{way}_tokens_details") or _object(usage, f"{way}_token_details")
            for way in (into, out)
        )
        taken = _number(usage, f"{into}_tokens")
        tokens = Tokens(
            input=taken,
            # Some servers have the reasoning in the total alone.
            output=max(_number(usage, f"{out}_tokens"), _number(usage, "total_tokens") - taken),
            cache_read=_number(of_input, "cached_tokens"),
            cache_write=_number(of_input, "cache_write_tokens"),
            input_audio=_number(of_input, "audio_tokens"),
            output_audio=_number(of_output, "audio_tokens"),
            searches=sum(i.get("type") == "web_search_call" for i in _objects(answer, "output")),
            model=_name(answer, "model"),
            tier=_name(answer, "service_tier"),
        )
        # Some servers put the figures so far in every chunk.
        self._reported(tokens, final=all(each.get("finish_reason") for each in choices))


class _Gemini(Report):
    """generateContent, Live and Interactions."""

    def __init__(self) -> None:
        super().__init__()
        self._searches = 0

    def _read(self, document: Document) -> None:
        candidates = _objects(document, "candidates")
        self._wrote(document.get("delta") or [each.get("content") for each in candidates])
        grounded = (_object(each, "groundingMetadata") for each in candidates)
        queries = sum(len(_list(each, "webSearchQueries")) for each in grounded)
        self._searches = max(self._searches, queries)
        if usage := _object(document, "usageMetadata"):
            tokens = self._generated(usage, _name(document, "modelVersion"))
            final = bool(candidates) and all(each.get("finishReason") for each in candidates)
            self._reported(tokens, final=final)
            return
        answer = _object(document, "interaction") or document
        self.id = _name(answer, "id") or self.id
        usage = _object(answer, "usage") or _object(_object(document, "metadata"), "total_usage")
        if usage and answer.get("status") not in _UNFINISHED:
            final = document.get("event_type") in (None, "interaction.completed")
            self._reported(_interaction_tokens(usage, _name(answer, "model")), final=final)

    def _generated(self, usage: Document, model: str | None) -> Tokens:
        taken = _number(usage, "promptTokenCount") + _number(usage, "toolUsePromptTokenCount")
        given = _number(usage, "candidatesTokenCount") + _number(usage, "thoughtsTokenCount")
        given += _number(usage, "responseTokenCount")
        of_input = _by_modality(usage, "promptTokensDetails", "tokenCount")
        of_output = _by_modality(usage, "candidatesTokensDetails", "tokenCount")
        of_output |= _by_modality(usage, "responseTokensDetails", "tokenCount")
        if not (taken or given):  # As when a cache is made.
            taken = _number(usage, "totalTokenCount")
        return Tokens(
            input=taken,
            output=max(given, _number(usage, "totalTokenCount") - taken),
            cache_read=_number(usage, "cachedContentTokenCount"),
            input_audio=of_input.get("audio", 0),
            output_audio=of_output.get("audio", 0),
            output_image=of_output.get("image", 0),
            searches=self._searches,
            model=model,
            tier=_name(usage, "serviceTier"),
        )


def _interaction_tokens(usage: Document, model: str | None) -> Tokens:
    of_output = _by_modality(usage, "output_tokens_by_modality", "tokens")
    tools = _objects(usage, "grounding_tool_count")
    tokens = Tokens(
        input=_number(usage, "total_input_tokens") + _number(usage, "total_tool_use_tokens"),
        output=_number(usage, "total_output_tokens") + _number(usage, "total_thought_tokens"),
        cache_read=_number(usage, "total_cached_tokens"),
        input_audio=_by_modality(usage, "input_tokens_by_modality", "tokens").get("audio", 0),
        output_audio=of_output.get("audio", 0),
        output_image=of_output.get("image", 0),
        searches=sum(_number(t, "count") for t in tools if t.get("type") == "google_search"),
        model=model,
    )
    return replace(tokens, output=max(tokens.output, _number(usage, "total_tokens") - tokens.input))


_REPORTS: dict[ModelApi, type[Report]] = {
    "anthropic": _Anthropic,
    "openai": _OpenAI,
    "gemini": _Gemini,
}


def new_report(api: ModelApi) -> Report:
    return _REPORTS[api]()


def _object(found: Document, key: str) -> Document:
    return value if isinstance(value := found.get(key), dict) else {}


def _list(found: Document, key: str) -> list[Any]:
    return value if isinstance(value := found.get(key), list) else []


def _objects(found: Document, key: str) -> list[Document]:
    return [each for each in _list(found, key) if isinstance(each, dict)]


def _name(found: Document, key: str) -> str | None:
    return value[:MAX_NAME] if isinstance(value := found.get(key), str) else None


def _number(found: Document, key: str) -> int:
    value = found.get(key)
    return int(min(value, MOST_COUNTED)) if isinstance(value, int | float) and value > 0 else 0


def _by_modality(usage: Document, key: str, count: str) -> dict[str, int]:
    return {str(e.get("modality")).lower(): _number(e, count) for e in _objects(usage, key)}


def _size(value: object) -> int:
    """Of the texts in it, in bytes."""
    size, to_do = 0, [value]
    while to_do:
        if isinstance(each := to_do.pop(), str):
            size += len(each) if each.isascii() else len(each.encode(errors="replace"))
        elif isinstance(each, list):
            to_do += each
        elif isinstance(each, dict):
            to_do += [part for key, part in each.items() if key not in _NOT_WRITTEN]
    return size
