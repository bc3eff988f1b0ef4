"""Holds a hosted tool to the policy's `domains`, by the tool's own filter."""

import re
from collections.abc import Sequence

from egress.calls.models.asked import Change, ToolUse
from egress.calls.models.rules import entries_for, models_fix, refused_by
from egress.policy.decision import Reason, Refused
from egress.policy.model import Models

# An entry that does not match is dropped: who knows what the provider would make of it.
_ENTRY = re.compile(
    r"(?:\*\.)?((?:[a-z0-9_-]{1,63}\.){0,126}[a-z0-9_-]{1,63})((?:/[-\w.~%*/]*)?)",
    re.ASCII | re.IGNORECASE,
)


def held_to_domains(tool: ToolUse, models: Models) -> Change | None:
    """None if it needs no change. Raises Refused.

    A tool that is listed both with and without domains is held to them.
    """
    entries = entries_for(tool.name, models)
    domains = list(dict.fromkeys(domain for entry in entries for domain in entry.domains))
    if not domains:
        return None
    held = f"{tool.name} is held to {', '.join(domains[:5])}{' and more' * (len(domains) > 5)}"
    if tool.filter is None:
        by_own_name = any(entry.name == tool.name for entry in entries)
        fix = None if by_own_name else models_fix(tool.name, "hosted_tools", tool.name)
        raise _refusal(models, f"{held}, and here the API has no way to limit its domains.", fix)
    given, blocked = tool.filter.allowed, tool.filter.blocked
    if given and blocked:
        raise _refusal(models, f"{held}, and the API takes only one list of domains.", None)
    kept = [each for entry in given or domains for each in _within(entry, domains)]
    kept = _without(blocked, list(dict.fromkeys(kept)), held, models)
    if not kept:
        hosts = [match[1].lower() for match in map(_ENTRY.fullmatch, given[:5]) if match]
        entry = {"name": tool.name, "domains": hosts}
        fix = models_fix(tool.name, "hosted_tools", entry) if hosts else None
        raise _refusal(models, f"{held}, and the request's own filter leaves none of that.", fix)
    return None if kept == given else tool.filter.narrowed(kept)


def _within(entry: str, domains: Sequence[str]) -> list[str]:
    """The part of what an entry allows that the domains allow too."""
    if entry == "*":
        return list(domains)
    if not (match := _ENTRY.fullmatch(entry)):
        return []
    host, path = match[1].lower(), match[2]
    if any(_is_under(host, domain) for domain in domains):
        return [entry]
    return [domain + path for domain in domains if _is_under(domain, host)]


def _without(blocked: list[str], kept: list[str], held: str, models: Models) -> list[str]:
    """The filter cannot hold both lists, so the blocked domains come out of the allowed ones."""
    for match in filter(None, map(_ENTRY.fullmatch, blocked)):
        host, path = match[1].lower(), match[2].strip("/")
        if not path:
            kept = [entry for entry in kept if not _is_under(_host_of(entry), host)]
        if any(_is_under(host, h) or _is_under(h, host) for h in map(_host_of, kept)):
            message = f"{held}, and the API cannot also block a part of that."
            raise _refusal(models, f"{message} Use allowed_domains in the request.", None)
    return kept


def _host_of(entry: str) -> str:
    return entry.partition("/")[0].removeprefix("*.").lower()


def _is_under(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")


def _refusal(models: Models, message: str, fix: str | None) -> Refused:
    return Refused(refused_by(models, Reason.TOOL_NOT_ALLOWED, message, fix))
