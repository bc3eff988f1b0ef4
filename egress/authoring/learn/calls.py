"""The tools, operations and models that a run used, as rules on the body."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import get_args

from msgspec import structs

from egress.calls.graphql.rules import ALWAYS_ALLOWED, KEYS
from egress.calls.mcp.rules import need_of_approval
from egress.calls.models.rules import entries_for
from egress.policy.inline_yaml import Value
from egress.policy.model import HostedTool, ModelApi, Models, Policy, Rule
from egress.policy.names import is_plain_name
from egress.records import CUT_MARK, MASK, Call

_FORMAT_BY_PATH = {"mcp": "mcp: {}", "graphql": 'graphql: {mutations: ["*"]}'}


def body_terms(rules: Sequence[Rule], calls: Collection[Call]) -> dict[str, Value]:
    """The run's own `rules` for some requests, narrowed to what those asked for."""
    if not rules:
        return {}
    if rules[0].api:
        return {"api": rules[0].api}
    if rules[0].graphql:
        fields = {
            key: _names(
                c.operation for c in calls if c.kind == kind and c.operation != ALWAYS_ALLOWED
            )
            for kind, key in KEYS.items()
        }
        # Without `queries`, any query would pass.
        return {"graphql": {key: each for key, each in fields.items() if each or key == "queries"}}
    used = _names(call.tool for call in calls if call.api == "mcp")
    ask = [name for name in used if need_of_approval(Call("mcp", tool=name), rules)]
    tools: dict[str, Value] = {"tools": [name for name in used if name not in ask]}
    # It refuses nothing more now, but still will when someone adds a pattern to `tools`.
    deny = sorted({pattern for rule in rules if rule.mcp for pattern in rule.mcp.deny})
    return {"mcp": tools | {key: each for key, each in (("deny", deny), ("ask", ask)) if each}}


def models_for(calls: Collection[Call], had: Models) -> Models:
    """The run's caps stay, and so do the domains of the hosted tools that it used."""
    by_models = [call for call in calls if call.api in get_args(ModelApi)]
    used = _names(call.tool for call in by_models)
    hosted = (HostedTool(name, tool.domains) for name in used for tool in entries_for(name, had))
    # A call that does not show its model would not pass any list.
    all_named = by_models and all(call.model for call in by_models)
    return structs.replace(
        had,
        allow=(all_named and tuple(_names(call.model for call in by_models))) or had.allow,
        hosted_tools=tuple(dict.fromkeys(hosted)),
    )


def advice_on_unread(paths: Iterable[str]) -> str | None:
    """Only a rule on the body has a run record what was asked for."""
    for path in paths:
        if key := _FORMAT_BY_PATH.get(path.rstrip("/").rpartition("/")[2]):
            return f"To learn what is asked for here, add `{key}` to this rule and run again."
    return None


def advice_on_presets(presets: Policy, had: Policy) -> Iterator[str]:
    if {rule.api for rule in presets.allow} - {None, *(rule.api for rule in had.allow)}:
        yield "The run did not read its model calls. If they used a hosted tool (web search, say),"
        yield "the preset refuses it until you list it under models.hosted_tools."


def _names(names: Iterable[str | None]) -> list[str]:
    """The workload chose them, so one that would be a pattern is left out."""
    return sorted(
        {n for n in names if n and is_plain_name(n) and MASK not in n and CUT_MARK not in n}
    )
