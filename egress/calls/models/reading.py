"""From a request or a WebSocket's message to what it asks of the provider."""

import re
from urllib.parse import parse_qsl

from egress.calls.form_data import form_parts
from egress.calls.models import anthropic, gemini_interactions, openai_chat, openai_responses
from egress.calls.models.asked import Asked, Json
from egress.calls.models.paths import Paths
from egress.calls.models.shapes import Shape, field, folded
from egress.policy.body import Sent, read_json, unreadable
from egress.policy.headers import header
from egress.policy.model import ModelApi
from egress.policy.overrides import methods_and_paths
from egress.policy.rules import READ_METHODS

MAX_FORM_PARTS = 200

_REQUESTS: dict[ModelApi, Shape] = {
    "anthropic": anthropic.REQUEST,
    "openai": Shape(**openai_responses.REQUEST.readers, **openai_chat.REQUEST.readers),
    "gemini": gemini_interactions.REQUEST,
}
_WEBHOOK = Shape(url=Asked.posts_to, uri=Asked.posts_to)
# With one of these, a model is called even if the request names none.
_PROMPTS = frozenset(
    map(
        folded,
        (
            *("messages", "input", "contents", "prompt", "input_file_id", "assistant_id"),
            *("previous_response_id", "previous_interaction_id", "conversation"),
        ),
    )
)
_SEARCHING_MODEL = re.compile(r"-search-(?:preview|api)|:online\b", re.IGNORECASE)
_NOT_JSON = re.compile(rb"proto|grpc|multipart", re.IGNORECASE)
_JSON = re.compile(rb"\s*[\[{]")
_BETWEEN_NAMES = re.compile(r"[.\[\]]")


def read_request(api: ModelApi, sent: Sent) -> Asked:
    """Raises Refused."""
    asked, request = Asked(), sent.request
    only_reads = READ_METHODS.issuperset(methods_and_paths(request)[0])
    if only_reads and not (sent.body or request.websocket):
        return asked
    paths = Paths(request)
    for name in paths.models():
        asked.model(name)
    if sent.body and paths.takes_a_form and not sent.is_message:
        _read_form(asked, sent)
    elif sent.body:
        _read_json(asked, api, sent, paths)
    if not sent.is_message:
        _read_query(asked, api, request.query)
    for name in paths.hosted_tools():
        asked.tool(name)
    if any(_SEARCHING_MODEL.search(name or "") for name in asked.models):
        asked.tool("web_search")
    return asked


def _read_query(asked: Asked, api: ModelApi, query: str) -> None:
    """Realtime names its model there. Google's servers can fill in any field from it."""
    for key, value in parse_qsl(query.replace(";", "&"), keep_blank_values=True):
        name = folded(_BETWEEN_NAMES.split(key, maxsplit=1)[0])
        if name == "model":
            asked.model(value)
        elif api == "gemini" and (name == "$req" or name in _REQUESTS[api].readers):
            raise unreadable("its query sets a field of the body")


def _read_json(asked: Asked, api: ModelApi, sent: Sent, paths: Paths) -> None:
    if _NOT_JSON.search(header(sent.request.headers, b"content-type") or b""):
        raise unreadable("its Content-Type is not JSON's")
    if not isinstance(body := sent.json, dict):
        raise unreadable("it is not a JSON object")
    formats = paths.formats() or [api]
    # First, so that the model that is called comes before those that its tools name.
    _REQUESTS[formats[0]].read(asked, {key: field(body, key) for key in ("model", "agent")})
    if not asked.models and _calls_a_model(sent, body, paths):
        asked.model(None)
    for each in formats:
        _REQUESTS[each].read(asked, body)
    if api not in formats:
        # Each format takes the others' tools for unknown ones.
        _REQUESTS[api].read(asked, {k: v for k, v in body.items() if folded(k) != "tools"})
    if paths.sets_a_webhook:
        _WEBHOOK.read(asked, body)


def _calls_a_model(sent: Sent, body: Json, paths: Paths) -> bool:
    if not sent.is_message:
        return not _PROMPTS.isdisjoint(map(folded, body))
    # Elsewhere the session has the model.
    return "openai" in paths.formats() and field(body, "type") == "response.create"


def _read_form(asked: Asked, sent: Sent) -> None:
    parts = form_parts(sent, MAX_FORM_PARTS)
    if parts is None:
        raise unreadable(f"it is not a plain form of at most {MAX_FORM_PARTS} parts")
    for name, content in parts:
        last = folded(_BETWEEN_NAMES.split(name.rstrip(".[]"))[-1])
        if last == "model":
            asked.model(content.decode(errors="replace"))
        elif last.endswith("url"):
            asked.fetches(content.decode(errors="replace"))
        elif last in _REQUESTS["openai"].readers and last != "prompt" and _JSON.match(content):
            _REQUESTS["openai"].read(asked, {last: read_json(content)})
    if not asked.models:
        asked.model(None)
