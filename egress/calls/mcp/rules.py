"""What the `mcp` keys of a request's rules make of one tool's name."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from egress.policy.decision import Decision, Reason
from egress.policy.model import McpRule, Rule
from egress.policy.names import is_listed
from egress.policy.refusals import changed_rule
from egress.records import Call

_NOT_IN_A_PATTERN = re.compile(r"[\s,]")
_WITH_AN_AGENTS_PREFIX = re.compile(r"mcp__.+?__(.+)")
_UNSEEN = frozenset({"Cc", "Cf", "Mn", "Zl", "Zp", "Zs"})
"""Unicode's categories of controls, accents and spaces."""


def refusal_of(call: Call, rules: Sequence[Rule]) -> Decision | None:
    """None if it may be made, be it only once a person has approved it."""
    if (tool := call.tool) is None:
        return None
    for rule in rules:
        if rule.mcp and (entry := entry_for(tool, rule.mcp.deny)):
            return _refusal(
                rule, f"the tool {tool} is denied by `deny: [{entry}]` ({rule.source})."
            )
    for rule in rules:
        mcp = rule.mcp
        if mcp and mcp.tools is not None and not is_listed(tool, mcp.tools + mcp.ask):
            entry = _NOT_IN_A_PATTERN.sub("*", tool)
            wider = structs.replace(mcp, tools=(*mcp.tools, entry))
            fix = changed_rule(rule, wider) if entry.strip("*") and "*" not in tool else None
            return _refusal(rule, f"{tool} is not an allowed tool of {rule.host}.", fix)
    return None


def need_of_approval(call: Call, rules: Sequence[Rule]) -> Decision | None:
    """The refusal that stands until a person approves the call. None if none has to."""
    if (tool := call.tool) is None:
        return None
    for rule in rules:
        if (mcp := rule.mcp) and entry_for(tool, mcp.ask):
            others = tuple(entry for entry in mcp.ask if entry != tool)
            tools = None if mcp.tools is None else tuple(dict.fromkeys((*mcp.tools, tool)))
            unasked = structs.replace(mcp, tools=tools, ask=others)
            fix = None if entry_for(tool, others) else changed_rule(rule, unasked)
            return _refusal(rule, f"a person must approve each call of the tool {tool}.", fix)
    return None


def idle_entries(mcp: McpRule) -> Iterator[str]:
    """For `egress check`: a sentence on each entry that will not do what it seems to."""
    for key, entries in (("tools", mcp.tools or ()), ("ask", mcp.ask), ("deny", mcp.deny)):
        for entry in entries:
            if key != "deny" and (denial := entry_for(entry, mcp.deny)):
                yield f"{entry} in mcp.{key} never applies: mcp.deny has {denial}."
            elif prefixed := _WITH_AN_AGENTS_PREFIX.fullmatch(entry):
                yield (
                    f"{entry} in mcp.{key} looks like an agent's own name for a tool. "
                    f"The server is sent {prefixed[1]}, so write that."
                )


def entry_for(tool: str, entries: Iterable[str]) -> str | None:
    """The entry of `deny` or `ask` that names this tool, as any server might read the name."""
    readings = {folded(tool), folded(tool.partition("\0")[0])}
    for entry in entries:
        pattern = (folded(entry),)
        if is_listed(tool, (entry,)) or any(is_listed(each, pattern) for each in readings):
            return entry
    return None


def folded(name: str) -> str:
    """Without case, spaces, accents and what cannot be seen, and with `_` for `-`."""
    plain = unicodedata.normalize("NFKD", name).upper().casefold().replace("-", "_")
    return "".join(each for each in plain if unicodedata.category(each) not in _UNSEEN)


def _refusal(rule: Rule, message: str, fix: str | None = None) -> Decision:
    return Decision(
        reason=Reason.TOOL_NOT_ALLOWED, message=message, fix=fix, rule=rule.text, source=rule.source
    )
