"""The most that a call can use, and what it is likely to, as far as its request shows."""

import re
from itertools import groupby
from typing import Any

import re2
from msgspec import Struct

from egress.calls.models.paths import Paths
from egress.policy.body import Sent, member
from egress.policy.model import ModelApi
from egress.policy.overrides import methods_and_paths
from egress.policy.paths import loosely

DEFAULT_OUTPUT = 128_000
"""Tokens, for a call that sets no limit of its own. Few models write more in one answer."""
MOST_OUTPUT = 1_000_000
"""A higher limit counts as this."""
MOST_CHOICES = 128
"""Answers to one prompt. No API gives more."""
TOOLS_PROMPT = 2000
"""Tokens that a provider may add to a prompt, to tell the model of its tools."""
BYTES_A_TOKEN = 4
"""As is usual in English and in code."""
LIKELY_FILE = 1500
"""Tokens of a picture or a file that a request holds."""
LIKELY_OUTPUT = 1000
"""Tokens of an answer that the gateway did not see."""

_PLAIN_PATH = re.compile(r"[\w./@:-]*", re.ASCII)
# These are matched in lower case.
_FREE = re.compile(r"/messages/count_tokens$|/responses/input_tokens$|:counttokens$|/moderations$")
_BATCH = re.compile(r"/batches$|:batchgeneratecontent|:asyncbatch|/batchpredictionjobs$")
_JOBS = re.compile(
    r"/(?:runs|videos|sessions|deployments|tunedmodels|tuningjobs|fine_tuning/jobs)$"
    r"|/(?:realtime|sessions|videos)/|/submit_tool_outputs$|longrunning$"
)
_EMBEDS = re.compile(r"/embeddings$|:embedcontent$|:batchembedcontents$")
_ANSWERS = re.compile(
    r"/(?:v\d\w*/messages|responses(?:/compact)?|completions|interactions|(?:audio|images)/\w+)$"
    r"|:(?:stream)?(?:generatecontent|rawpredict)$"
)
_PATH_BY_PROMPT: dict[ModelApi, dict[str, str]] = {
    "anthropic": {"messages": "/v1/messages"},
    "openai": {
        "messages": "/completions",
        **dict.fromkeys(("input", "previous_response_id", "conversation"), "/responses"),
    },
    "gemini": {"contents": ":generatecontent", "input": "/interactions"},
}
# A quote within a JSON text is escaped, so these match only keys and the starts of values.
# RE2 skips quickly to a pattern's first bytes, so each start has a pattern of its own.
_FILES = (
    re2.compile(
        rb'"(?:type"\s*:\s*"(?:image"|image_url|document|file"|audio|video|input_[^t]'
        rb'|item_reference|computer_screenshot)|(?:inline|file)_?[dD]ata"\s*:\s*\{)'
    ),
    re2.compile(rb"\\u00[4-7]"),  # A letter that is escaped could hide any of those.
)
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{100}")
_BETWEEN_SAMPLES = 2048
_STORED = ("conversation", "cachedContent", "cached_content", "container", "thread", "agent")
_FUNCTION_KEYS = frozenset(
    {"name", "function", "custom", "functionDeclarations", "function_declarations"}
)
_STANDARD_TIERS = (None, "auto", "default", "standard", "standard_only")


class Estimate(Struct, frozen=True, kw_only=True):
    api: ModelApi
    """Whose format it has. One host often serves other makers' formats too."""
    models: tuple[str, ...] = ()
    """The one that it asks for, and then any other that it names."""
    input: int
    """The request's bytes, since a token of text is at least one byte."""
    likely_input: int = 0
    unseen_inputs: int = 0
    """Prompts with more than their text: images, files, or what the provider has stored."""
    follows: str | None = None
    """The id of an earlier answer, all of whose conversation is input too."""
    hosted_tools: int = 0
    """Prompts with a tool that runs at the provider, and whose results are input too."""
    output: int
    likely_output: int = LIKELY_OUTPUT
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
    request = sent.request
    readings = [loosely(each) for each in methods_and_paths(request)[1]]
    if request.websocket:
        if api != "openai" or any("realtime" in each for each in readings):
            raise Uncountable("a WebSocket other than that of OpenAI's Responses")
        is_call = sent.is_message and _at(sent.json, "type") == "response.create"
        return _of_call(api, sent, sent.json, "/responses", models) if is_call else None
    # A path that can be read in several ways could reach another endpoint than it seems to.
    path = readings[0] if len(set(readings)) == 1 and _PLAIN_PATH.fullmatch(request.path) else ""
    if _FREE.search(path) or not (sent.body or (models and _ANSWERS.search(path))):
        return None
    if any(map(_JOBS.search, readings)):
        raise Uncountable("a job or a session that runs at the provider")
    paths = Paths(request)
    formats = paths.formats()
    api = formats[0] if formats and api not in formats else api
    if any(map(_BATCH.search, readings)):
        return _of_batch(api, sent, models)
    calls_a_model = any(not (call.tool or call.url) for call in sent.calls)
    if not (calls_a_model or _ANSWERS.search(path) or not path):
        return None
    body = sent.json if sent.body and not paths.takes_a_form else {}
    if path and not (_ANSWERS.search(path) or _EMBEDS.search(path)):
        path = _usual_path(api, body) or path
    return _of_call(api, sent, body, path, models)


def estimate_of_a_turn(api: ModelApi, models: tuple[str, ...]) -> Estimate:
    """In a session, which no cap allows."""
    return Estimate(api=api, models=models, input=0, output=DEFAULT_OUTPUT, stops_when_cut=True)


def likely_tokens(size: int) -> int:
    return -(-size // BYTES_A_TOKEN)


def _usual_path(api: ModelApi, body: object) -> str | None:
    """A company's server may take a call on any path. The key of its prompt tells the format."""
    found = {path for key, path in _PATH_BY_PROMPT[api].items() if _at(body, key) is not None}
    return found.pop() if len(found) == 1 else None


def _likely_input(data: bytes, has_files: bool) -> int:
    """Files are found by samples, since reading every byte would slow each request for a guess."""
    places = range(0, len(data) if has_files else 0, _BETWEEN_SAMPLES)
    runs = groupby(places, lambda at: bool(_BASE64.match(data, at)))
    files = [len(list(run)) * _BETWEEN_SAMPLES for is_file, run in runs if is_file]
    return likely_tokens(max(len(data) - sum(files), 0)) + LIKELY_FILE * len(files)


def _of_call(
    api: ModelApi, sent: Sent, body: object, path: str, models: tuple[str, ...]
) -> Estimate:
    embeds = bool(_EMBEDS.search(path))
    later = bool(_at(body, "background")) or not (embeds or _ANSWERS.search(path))
    in_path = ":" in path.rpartition("/")[2]
    streams = ":stream" in path if in_path else sent.is_message or _at(body, "stream") is True
    tier = next((t for t in (_at(body, "speed"), _at(body, "service_tier")) if _is_tier(t)), None)
    choices, has_files = _choices(body), any(each.search(sent.data) for each in _FILES)
    return Estimate(
        api=api,
        models=models,
        input=len(sent.data) + TOOLS_PROMPT * bool(_at(body, "tools")),
        likely_input=_likely_input(sent.data, has_files),
        unseen_inputs=_names_stored_input(body) or has_files,
        follows=_text(_at(body, "previous_response_id") or _at(body, "previous_interaction_id")),
        hosted_tools=_has_hosted_tools(body) or any(call.tool for call in sent.calls),
        output=0 if embeds else _limit(api, path, body) * choices,
        likely_output=LIKELY_OUTPUT * choices,
        choices=choices,
        tier=tier,
        stops_when_cut=streams and not later,
        answers_later=later,
        stream_id=_text(_at(body, "stream_id")),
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
    has_files = any(each.search(sent.data) for each in _FILES)
    unseen = len(calls) if has_files else sum(map(_names_stored_input, calls))
    return Estimate(
        api=api,
        models=models,
        input=len(sent.data) + TOOLS_PROMPT * sum(bool(_at(call, "tools")) for call in calls),
        likely_input=_likely_input(sent.data, has_files),
        unseen_inputs=unseen,
        hosted_tools=sum(map(_has_hosted_tools, calls)),
        output=sum(_limit(api, "", call) * _choices(call) for call in calls),
        likely_output=LIKELY_OUTPUT * len(calls),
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


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _names_stored_input(body: object) -> bool:
    return any(_at(body, key) for key in _STORED) or isinstance(_at(body, "prompt"), dict)


def _has_hosted_tools(body: object) -> bool:
    """Any that is not a plain function of the client's is taken for one."""
    tools = _at(body, "tools")
    return _at(body, "web_search_options") is not None or not all(
        isinstance(tool, dict)
        and tool.get("type") in (None, "function", "custom")
        and not _FUNCTION_KEYS.isdisjoint(tool)
        for tool in (tools if isinstance(tools, list) else ())
    )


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
