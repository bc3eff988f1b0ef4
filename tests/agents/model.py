"""A scripted model, behind Anthropic's Messages API and OpenAI's Responses API.

A script maps a prompt to its steps. The model finds the latest such prompt in a conversation, and
counts the tools' results since then, so it answers a resumed or repeated request alike.
"""

import json
import uuid
from dataclasses import dataclass, field

from egress.compression import zstd
from tests.support.routes import Reply, json_reply

HOSTS = ("api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com")
HOSTS += ("raw.githubusercontent.com", "auth.openai.com")
UNSCRIPTED = "Nothing to do."


@dataclass
class Shell:
    command: str


@dataclass
class Edit:
    """Replaces one whole line, with the agent's own tool for that."""

    path: str
    old: str
    new: str


@dataclass
class Conversation:
    """What one request showed the model."""

    whole: str
    prompts: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """Of the tools that were called since the last of the prompts."""


class ScriptedModel:
    """A step is a Shell, an Edit or, last of all, the text of the answer."""

    def __init__(self, origin, script):
        self.script = script
        self.conversations: list[Conversation] = []
        self._stored = {}
        origin.on_message = lambda _, message: map(json.dumps, self._respond(json.loads(message)))
        origin.routes |= {
            "/v1/messages": self._messages,
            "/v1/messages/count_tokens": lambda _: json_reply({"input_tokens": 1}),
            "/v1/responses": lambda request: _stream(self._respond(_body(request))),
            "/v1/models": lambda _: json_reply({"data": [], "models": []}),
            "/backend-api/codex/models": lambda _: json_reply({"models": []}),
            "/api/claude_code/*": lambda _: json_reply({}, 404),
            "/openai/codex/main/announcement_tip.toml": lambda _: Reply(),
            "/api/hello": lambda _: json_reply({}),
            "/v1/oauth/hello": lambda _: json_reply({}),
        }

    def last(self, prompt) -> Conversation:
        return [each for each in self.conversations if each.prompts[-1:] == [prompt]][-1]

    def _next(self, request, turns, calls_for):
        """`turns` are pairs of "user" or "tool" and a text. Gives a call, or the answer."""
        seen = Conversation(json.dumps(request))
        for who, text in turns:
            if who == "tool":
                seen.results.append(text)
            elif prompts := [prompt for prompt in self.script if prompt in text]:
                seen.prompts += prompts
                seen.results = []
        if not seen.prompts:
            return UNSCRIPTED
        self.conversations.append(seen)
        *steps, answer = self.script[seen.prompts[-1]]
        calls = [call for step in steps for call in calls_for(step)]
        return [*calls, answer][min(len(seen.results), len(calls))]

    def _messages(self, received):
        request = _body(received)
        tools = {tool["name"] for tool in request.get("tools", ())}
        turns = [
            ("tool", _text(part["content"])) if "tool_use_id" in part else ("user", _text([part]))
            for message in request["messages"]
            if message["role"] == "user"
            for part in _parts(message["content"])
        ]
        # A request with no tools is for a title or the like.
        step = self._next(request, turns if tools else [], lambda s: _anthropic_calls(s, tools))
        if isinstance(step, str):
            block, stop = {"type": "text", "text": step}, "end_turn"
            empty, delta = {"text": ""}, {"type": "text_delta", "text": step}
        else:
            block, stop = {"type": "tool_use", "id": _id("toolu"), **step}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
            empty = {"input": {}}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": _id("msg"), "type": "message", "role": "assistant", "usage": usage}
        message["model"] = request["model"]
        if not request.get("stream"):
            return json_reply(message | {"content": [block], "stop_reason": stop})
        return _stream(
            [
                {"type": "message_start", "message": message | {"content": []}},
                {"type": "content_block_start", "index": 0, "content_block": block | empty},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
                {"type": "message_stop"},
            ]
        )

    def _respond(self, request):
        """Over a WebSocket, a request holds only what is new since the response that it names."""
        items = self._stored.get(request.get("previous_response_id"), []) + request["input"]
        turns = [
            ("tool", _text(item["output"]))
            if "output" in item
            else ("user", _text(item["content"]))
            for item in items
            if "output" in item or item.get("role") == "user"
        ]
        output = []
        if request.get("generate") is not False:
            for_a_title = "format" in request.get("text", {})
            step = self._next(
                request | {"input": items}, [] if for_a_title else turns, _openai_calls
            )
            if isinstance(step, str):
                content = [{"type": "output_text", "text": step}]
                step = {"type": "message", "role": "assistant", "content": content}
            output.append({"id": _id("item"), **step})
        response = {"id": _id("resp")}
        self._stored[response["id"]] = items + output
        return [
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in output),
            {"type": "response.completed", "response": response},
        ]


def _anthropic_calls(step, tools):
    if isinstance(step, Shell):
        return [{"name": "Bash" if "Bash" in tools else "bash", "input": {"command": step.command}}]
    change = {"file_path": step.path, "old_string": step.old, "new_string": step.new}
    return [{"name": "Read", "input": {"file_path": step.path}}, {"name": "Edit", "input": change}]


def _openai_calls(step):
    call = {"call_id": _id("call")}
    if isinstance(step, Shell):
        arguments = json.dumps({"cmd": step.command, "yield_time_ms": 30_000})
        return [call | {"type": "function_call", "name": "exec_command", "arguments": arguments}]
    lines = [f"*** Update File: {step.path}", "@@", f"-{step.old}", f"+{step.new}"]
    patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
    return [call | {"type": "custom_tool_call", "name": "apply_patch", "input": patch}]


def _body(request):
    packed = request.header("content-encoding") == "zstd"
    return json.loads(zstd.decompress(bytes(request.body)) if packed else request.body)


def _parts(content):
    return [{"text": content}] if isinstance(content, str) else content


def _text(content):
    return "\n".join(part.get("text", "") for part in _parts(content))


def _id(kind):
    return f"{kind}_{uuid.uuid4().hex}"


def _stream(events):
    chunks = (f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events)
    return Reply(chunks, headers={"content-type": "text/event-stream"})
