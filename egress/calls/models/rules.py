"""Whether `models` allows a model or a hosted tool. It needs no body, so `replay` can use it."""

import re

from egress.policy.decision import Decision, Reason
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import HostedTool, Models
from egress.policy.names import is_listed
from egress.records import Call

# One word covers what does the same job at each provider.
_GENERAL_NAMES = {
    "web_search_preview": "web_search",
    "google_search": "web_search",
    "google_search_retrieval": "web_search",
    "enterprise_web_search": "web_search",
    "url_context": "web_fetch",
}
_VERSION = re.compile(r"^(web_search(?:_preview)?|web_fetch)_(?:\d{8}|\d{4}_\d\d_\d\d)$")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
# A name is the workload's text, and one with a * would make a fix that allows more.
_PLAIN_NAME = re.compile(r"[-\w.:/@+]+", re.ASCII)


def refusal_of(call: Call, models: Models) -> Decision | None:
    """By the tool's name or, if it has none, the model's. A URL is decided by the rules."""
    if call.tool is not None:
        return None if entries_for(call.tool, models) else _unlisted_tool(call.tool, models)
    name = call.model
    if call.url or models.allow is None or (name is not None and is_listed(name, models.allow)):
        return None
    if name is None:
        message = "the request does not show its model, so it cannot be held to models.allow."
    else:
        message = f"the model {name} is not in models.allow."
    fix = models_fix(name or "", "allow", name or "")
    return refused_by(models, Reason.MODEL_NOT_ALLOWED, message, fix)


def entries_for(name: str, models: Models) -> list[HostedTool]:
    """Those that list the tool by its own name or, if none does, in a more general way."""
    listed = models.hosted_tools
    if own := [entry for entry in listed if name in (entry.name, _as_recorded(entry.name))]:
        return own
    names = (name, _GENERAL_NAMES.get(name) or name.partition(":")[0])
    return [e for e in listed if any(is_listed(n, [e.name, _as_recorded(e.name)]) for n in names)]


def in_snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


def _as_recorded(listed: str) -> str:
    """Users also write a tool's name as a request has it: `googleSearch`, or with its date."""
    return _VERSION.sub(r"\1", in_snake_case(listed))


def _unlisted_tool(name: str, models: Models) -> Decision:
    message = (
        f"the provider would run {name}, which can reach outside and is not in models.hosted_tools."
    )
    fix = models_fix(name, "hosted_tools", name)
    return refused_by(models, Reason.TOOL_NOT_ALLOWED, message, fix)


def models_fix(name: str, key: str, entry: Value) -> str | None:
    return f"models: {flow({key: [entry]})}" if _PLAIN_NAME.fullmatch(name) else None


def refused_by(models: Models, reason: Reason, message: str, fix: str | None) -> Decision:
    """Without `models` in the policy, the refusal is given the name of the rule with `api`."""
    rule, source = ("models", models.source) if models.source else (None, None)
    return Decision(reason=reason, message=message, fix=fix, rule=rule, source=source)
