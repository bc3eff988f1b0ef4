"""Anthropic's Messages API, with its token counts and batches."""

import re

from egress.calls.models.asked import Asked, Change, DomainFilter, Json, domains_in
from egress.calls.models.shapes import Shape, field, objects, type_of

# The client runs these, whatever their version.
_CLIENT_TOOL = re.compile(
    r"custom|(?:bash|text_editor|computer|computer_toolset|browser_toolset|memory|wait)_\d{8}"
)
# These run at the provider, with no network in the versions that are known.
_CLOSED_TOOLS = frozenset(
    {
        *(f"code_execution_{day}" for day in (20250522, 20250825, 20260120, 20260521)),
        *(f"tool_search_tool_{by}{day}" for by in ("bm25", "regex") for day in ("", "_20251119")),
        "advisor_20260301",
        "mcp_toolset",  # Its server is in `mcp_servers`.
    }
)
_WEB_TOOL = re.compile(r"(web_search|web_fetch)_\d{8}")
_NAMES_A_MODEL = Shape(model=Asked.model)


def _tools(asked: Asked, value: object) -> None:
    for tool in objects(value, "a tool"):
        kind = type_of(tool)
        if kind is None or _CLIENT_TOOL.fullmatch(kind):
            continue
        _NAMES_A_MODEL.read(asked, tool)
        if web := _WEB_TOOL.fullmatch(kind):
            asked.tool(web[1], _filter_of(tool))
        elif kind not in _CLOSED_TOOLS:
            asked.tool(kind)


def _filter_of(tool: Json) -> DomainFilter:
    def narrowed(domains: list[str]) -> Change:
        # The API takes only one of the two lists.
        rest = {key: value for key, value in tool.items() if key != "blocked_domains"}
        return Change(tool, rest | {"allowed_domains": domains})

    allowed, blocked = (domains_in(field(tool, f"{k}_domains")) for k in ("allowed", "blocked"))
    return DomainFilter(allowed, narrowed, blocked)


def _servers(asked: Asked, value: object) -> None:
    for server in objects(value, "an MCP server"):
        if url := field(server, "url"):
            asked.posts_to(url)
        else:
            asked.tool("mcp")


def _fallbacks(asked: Asked, value: object) -> None:
    """The word `default` leaves the choice to the provider, and counts as a model's name."""
    for each in value if isinstance(value, list) else [value]:
        asked.model(field(each, "model") if isinstance(each, dict) else each)


_BLOCK = Shape(tool=Shape(definition=_tools))
_BLOCK.add(content=_BLOCK, tool_changes=_BLOCK, source=Shape(url=Asked.fetches, content=_BLOCK))

REQUEST = Shape(
    model=Asked.model,
    system=_BLOCK,
    messages=_BLOCK,
    tools=_tools,
    mcp_servers=_servers,
    fallbacks=_fallbacks,
)
REQUEST.add(requests=Shape(params=REQUEST))
