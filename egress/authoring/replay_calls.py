"""For `replay`: a recorded request under other rules on the body. The log has only the names."""

from collections.abc import Sequence

from msgspec import structs

from egress.authoring.recorded import request_by_provider
from egress.calls.checks import Context
from egress.calls.graphql import rules as graphql
from egress.calls.mcp import rules as mcp
from egress.calls.models import rules as models
from egress.policy.decision import Decision, Reason
from egress.policy.model import Models, Rule
from egress.records import CUT_MARK, MASK, Call

BY_NAME = (Reason.MODEL_NOT_ALLOWED, Reason.TOOL_NOT_ALLOWED, Reason.OPERATION_NOT_ALLOWED)


class BodyRules:
    """Those of one policy, for one request."""

    def __init__(self, rules: Sequence[Rule], given: Models) -> None:
        self._rules = rules
        self.formats = {rule.api or rule.body_format for rule in rules}
        self.reads_models = any(rule.api for rule in rules)
        self.models = structs.replace(given, source="") if self.reads_models else Models()
        self.terms = {(rule.api, rule.mcp, rule.graphql) for rule in rules}, self.models
        """Equal where two policies would make the same of any body."""

    def refusal(self, calls: Sequence[Call]) -> Reason | None:
        refusals = (self._refusal_of(call) for call in calls if _is_whole(call))
        return next((refusal.reason for refusal in refusals if refusal), None)

    def doubt(self, before: "BodyRules", calls: Sequence[Call]) -> str | None:
        """What the answer hangs on, for calls that these rules do not refuse by name."""
        if self.formats - before.formats:
            return "the body, which the run did not read"
        if not all(map(_is_whole, calls)):
            return "a name that the log does not have whole"
        changed = set(self.models.hosted_tools) - set(before.models.hosted_tools)
        hosted = (call.tool for call in calls if call.tool and call.api != "mcp")
        entries = (entry for name in hosted for entry in models.entries_for(name, self.models))
        if any(entry.domains and entry in changed for entry in entries):
            return "the domains that the request gave its hosted tool"
        return None

    def asks(self, calls: Sequence[Call]) -> bool:
        return any(call.api == "mcp" and mcp.need_of_approval(call, self._rules) for call in calls)

    def _refusal_of(self, call: Call) -> Decision | None:
        if call.api not in self.formats:
            return None
        if call.api == "mcp":
            return mcp.refusal_of(call, self._rules)
        if call.api == "graphql":
            return graphql.refusal_of(call, self._rules)
        return models.refusal_of(call, self.models)


def refusal_of_urls(calls: Sequence[Call], context: Context) -> Reason | None:
    """Of the URLs that a model's provider was asked to reach."""
    decisions = map(context.decide_for_provider, filter(None, map(request_by_provider, calls)))
    return next((decision.reason for decision in decisions if decision.reason), None)


def _is_whole(call: Call) -> bool:
    names = f"{call.model}{call.tool}{call.operation}"
    return MASK not in names and CUT_MARK not in names
