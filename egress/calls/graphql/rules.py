"""Whether the rules allow one root field. It needs no parser, so `replay` can use it too."""

from collections.abc import Iterable

from msgspec import structs

from egress.policy.decision import Decision, Reason
from egress.policy.model import Rule
from egress.policy.names import is_listed
from egress.policy.refusals import changed_rule
from egress.records import Call

KEYS = {"query": "queries", "mutation": "mutations", "subscription": "subscriptions"}
"""The policy's key for each kind of operation."""
ALWAYS_ALLOWED = "__typename"
"""Clients add it to every selection, and it runs nothing."""


def refusal_of(call: Call, rules: Iterable[Rule]) -> Decision | None:
    name, key = call.operation or "", KEYS.get(call.kind or "", "queries")
    for rule in rules:
        listed = getattr(rule.graphql, key, None)
        if listed is None or name == ALWAYS_ALLOWED or is_listed(name, listed):
            continue
        assert rule.graphql
        return Decision(
            reason=Reason.OPERATION_NOT_ALLOWED,
            message=f"the {call.kind} {name} is not among the {key} that the rule allows.",
            fix=changed_rule(rule, structs.replace(rule.graphql, **{key: (*listed, name)})),
            rule=rule.text,
            source=rule.source,
        )
    return None
