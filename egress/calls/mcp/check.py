"""The `mcp` key of a rule, as a check on a request's body."""

from collections.abc import Sequence

from egress.calls.mcp.messages import check_headers, read_messages
from egress.calls.mcp.rules import need_of_approval, refusal_of
from egress.policy.body import Ask, BodyCheck, Sent, Verdict, member
from egress.policy.model import Rule


class McpCheck(BodyCheck):
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    def decide(self, sent: Sent) -> Verdict:
        messages = read_messages(sent)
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
