"""Reads what a client sends to an MCP server: JSON-RPC, or a step of its OAuth sign-in."""

import re
from base64 import b64encode
from typing import Any

from msgspec import Struct

from egress.policy.body import MAX_NAME, Sent, member, unreadable
from egress.policy.headers import Headers, header
from egress.records import Call

MAX_BATCH = 1000
"""Messages in one body. Each is recorded, and each of a refused batch gets its own error."""
CALL_TOOL, LIST_TOOLS = "tools/call", "tools/list"

_METHOD = re.compile(r"[!-~]+")
_ABOUT_TOOLS = re.compile(r"(?i)\W*tools?(?:[\W_]|call)")
# No quote, brace or line end, so no JSON can hide in it for a server that ignores Content-Type.
_FORM_FIELD = re.compile(rb"([a-z][a-z_]*)=[^\"'{}\x00-\x20]*")
_OAUTH_KEYS = frozenset({"grant_type", "redirect_uris", "client_name", "client_id", "token"})
"""A request for a token, a registration, a device code or a revocation has one of these."""
_RPC_KEYS = frozenset({"jsonrpc", "method", "params"})


class Message(Struct, frozen=True):
    """A request or a notification."""

    method: str
    params: dict[str, Any]
    tool: str | None = None

    @property
    def call(self) -> Call:
        if self.tool is None:
            return Call(api="mcp", operation=self.method)
        return Call(api="mcp", tool=self.tool)


class Expected(Struct, frozen=True):
    """An answer that the client waits for."""

    id: str | int | None
    tool_result: bool
    """It expects a tool's result, and not a task that will give one."""


def expected_answers(sent: Sent) -> tuple[list[Expected], bool]:
    """And whether they go in a batch. A message that `read_messages` refuses may have one too."""
    if not sent.body or _is_oauth_form(sent):
        return [], False
    is_batch, expected = isinstance(sent.json, list), []
    for each in sent.json[:MAX_BATCH] if is_batch else [sent.json]:
        if isinstance(each, dict) and "method" in each and isinstance(each.get("id"), str | int):
            params = each.get("params")
            wants_task = isinstance(params, dict) and params.get("task") is not None
            expected.append(Expected(each["id"], each["method"] == CALL_TOOL and not wants_task))
    return expected, is_batch


def read_messages(sent: Sent) -> list[Message]:
    """Without the client's own answers to the server, which ask for nothing. Raises Refused."""
    if not sent.body or _is_oauth_form(sent):
        return []
    body = sent.json
    if isinstance(body, dict) and _is_oauth({key.partition("\0")[0].casefold() for key in body}):
        return []
    batch = body if isinstance(body, list) else [body]
    if len(batch) > MAX_BATCH:
        raise unreadable(f"its batch has more than {MAX_BATCH:,} messages")
    return [message for each in batch if (message := _message(each))]


def check_headers(headers: Headers, messages: list[Message]) -> None:
    """A server may route by `Mcp-Method` and `Mcp-Name`, so they must agree. Raises Refused."""
    methods = {message.method for message in messages}
    tools = {message.tool for message in messages if message.tool is not None}
    for key, value in headers:
        name, text = key.lower().replace(b"_", b"-"), value.decode("latin-1")
        if name == b"mcp-method" and (methods - {text} if methods else _ABOUT_TOOLS.match(text)):
            raise unreadable("its Mcp-Method header names another method than the body")
        if name == b"mcp-name" and any(value not in _in_a_header(tool) for tool in tools):
            raise unreadable("its Mcp-Name header names another tool than the body")


def _message(found: Any) -> Message | None:
    if not isinstance(found, dict):
        raise unreadable("it is not a JSON-RPC message")
    method, params = member(found, "method"), member(found, "params")
    if "method" not in found and ("result" in found or "error" in found):
        return None
    if not isinstance(method, str):
        raise unreadable("it is not a JSON-RPC message: it names no method")
    if len(method) > MAX_NAME or not _METHOD.fullmatch(method):
        raise unreadable(f"its method is not a name of up to {MAX_NAME} ASCII characters")
    if method not in (CALL_TOOL, LIST_TOOLS) and _ABOUT_TOOLS.match(method):
        raise unreadable(f"a server might take its method, {method}, for {CALL_TOOL}")
    params = params if isinstance(params, dict) else {}
    return Message(method, params, _tool(params) if method == CALL_TOOL else None)


def _tool(params: dict[str, Any]) -> str:
    name = member(params, "name")
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
        raise unreadable(f"its params.name is not a tool's name of up to {MAX_NAME} characters")
    if name.encode(errors="replace").decode() != name:
        raise unreadable("its tool's name is not valid Unicode")
    return name


def _is_oauth_form(sent: Sent) -> bool:
    kind = header(sent.request.headers, b"content-type") or b""
    if sent.is_message or not kind.lower().startswith(b"application/x-www-form-urlencoded"):
        return False
    fields = sent.utf8.split(b"&", MAX_BATCH)
    keys = [found[1].decode() for field in fields if (found := _FORM_FIELD.fullmatch(field))]
    return len(keys) == len(fields) <= MAX_BATCH and _is_oauth(set(keys))


def _is_oauth(keys: set[str]) -> bool:
    return bool(keys & _OAUTH_KEYS) and not keys & _RPC_KEYS


def _in_a_header(tool: str) -> tuple[bytes, ...]:
    """The ways to write it. A name that itself looks like the second can be written only so."""
    packed = b"=?base64?%s?=" % b64encode(tool.encode())
    return (packed,) if tool.startswith("=?") else (tool.encode(), packed)
