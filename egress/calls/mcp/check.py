"""The `mcp` key of a rule, as a check on one request and on its answer."""

from collections.abc import Callable, Sequence

from msgspec import structs

from egress.calls.mcp import sse_sessions
from egress.calls.mcp.answers import JsonAnswer, StreamedAnswer, without_tools
from egress.calls.mcp.errors import errors_for
from egress.calls.mcp.messages import (
    LIST_TOOLS,
    Expected,
    check_headers,
    expected_answers,
    read_messages,
)
from egress.calls.mcp.rules import need_of_approval, refusal_of
from egress.policy.body import Ask, BodyCheck, Sent, Verdict, member
from egress.policy.decision import Decision, Reason, refuse
from egress.policy.headers import Headers, header
from egress.policy.model import Rule
from egress.policy.parts import Download, Reply
from egress.policy.request import Request
from egress.policy.rules import covers
from egress.records import Call


class McpCheck(BodyCheck):
    """It keeps of a body only what an answer to it needs, since a stream can last for hours."""

    def __init__(self, rules: Sequence[Rule], decide: Callable[[Request], Decision]) -> None:
        self._rules = rules
        self._decide = decide
        self._hides = any(r.mcp and (r.mcp.deny or r.mcp.tools is not None) for r in rules)
        self._request: Request | None = None
        self._expected: list[Expected] = []
        self._is_batch = self._lists_tools = False

    def decide(self, sent: Sent) -> Verdict:
        self._request, self._expected = sent.request, []
        self._expected, self._is_batch = expected_answers(sent)
        messages = read_messages(sent)
        self._lists_tools = any(message.method == LIST_TOOLS for message in messages)
        calls = tuple(dict.fromkeys(message.call for message in messages))
        for call in calls:
            if refusal := refusal_of(call, self._rules):
                return Verdict(calls=(call, *calls), refusal=refusal)
        if not sent.is_message:
            check_headers(sent.request.headers, messages)
        asks = [
            Ask(place, message.call, member(message.params, "arguments"), unapproved)
            for place, message in enumerate(messages)
            if (unapproved := need_of_approval(message.call, self._rules))
        ]
        return Verdict(calls=calls, asks=tuple(asks))

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        kind = (header(headers, b"content-type") or b"").partition(b";")[0].strip().lower()
        if status != 200 or not self._request:
            return headers, None
        filters = self._hides and self._lists_tools
        if kind == b"text/event-stream" and (filters or self._request.method == "GET"):
            return headers, StreamedAnswer(self._is_hidden, self._note_endpoint)
        return headers, JsonAnswer(self._is_hidden) if filters else None

    def incoming_message(self) -> Callable[[bytes], bytes] | None:
        return (lambda data: without_tools(data, self._is_hidden)) if self._hides else None

    def refusal(self, decision: Decision) -> Reply | None:
        if not self._request:
            return None
        errors = errors_for(self._expected, decision, batch=self._is_batch)
        marks = (b"Egress-Reason", str(decision.reason).encode()), (b"Cache-Control", b"no-store")
        if stream := sse_sessions.stream_for(self._request):
            # Its client reads no answer to a POST, and gives up the session on an error's status.
            if not all(map(stream.add, errors)):
                return None
            if not errors:
                errors = errors_for([Expected(None, tool_result=False)], decision, batch=False)
        if not errors:
            return None
        return Reply(200, "OK", (*marks, (b"Content-Type", b"application/json")), self._all(errors))

    def last_message(self, decision: Decision) -> bytes | None:
        errors = errors_for(self._expected, decision, batch=self._is_batch)
        return self._all(errors) if errors else None

    def _all(self, errors: list[bytes]) -> bytes:
        return b"[%s]" % b", ".join(errors) if self._is_batch else errors[0]

    def _is_hidden(self, tool: str) -> bool:
        return refusal_of(Call(api="mcp", tool=tool), self._rules) is not None

    def _note_endpoint(self, stream: StreamedAnswer, endpoint: str) -> None:
        """Where a wider rule would let the session's calls pass unread, it does not begin."""
        assert self._request
        if not (post := sse_sessions.post_to(endpoint, self._request)):
            return
        decision = self._decide(post)
        if decision.allowed and not any(rule.mcp for rule in decision.matched):
            for rule in self._rules:
                if not covers(structs.replace(rule, methods=()), post):
                    message = (
                        f"this server takes its calls at {post.path}, where no `mcp` key would "
                        f"decide them. Add that path to the `paths` of the rule at {rule.source}."
                    )
                    raise refuse(Reason.PATH_NOT_ALLOWED, message)
        sse_sessions.remember(post, stream)
