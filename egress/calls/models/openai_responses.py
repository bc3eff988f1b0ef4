"""OpenAI's Responses API, and what is built from its items: Realtime, images and containers."""

import re

from egress.calls.models.asked import Asked, Change, DomainFilter, Json, domains_in, name_in
from egress.calls.models.openai_chat import inline_data, media_url
from egress.calls.models.shapes import Shape, field, object_at, objects, type_of
from egress.policy.body import unreadable

# The client runs these, or the provider does with no network.
_CLOSED_TOOLS = frozenset(
    {
        *("function", "custom", "apply_patch", "local_shell", "computer", "computer_use_preview"),
        *("tool_search", "programmatic_tool_calling", "file_search"),
    }
)
_SEARCH = re.compile(r"(web_search(?:_preview)?)(?:_\d{4}_\d\d_\d\d)?")
# Each of these says in the request whether it has a network.
_DESCRIBED_CONTAINERS = ("auto", "container_auto", "local", None)
_NAMES_A_MODEL = Shape(model=Asked.model)
_IMAGE_TOOL = Shape(
    model=Asked.model, svg=_NAMES_A_MODEL, input_image_mask=Shape(image_url=media_url)
)


def _tools(asked: Asked, value: object) -> None:
    waiting = list(objects(value, "a tool"))
    for tool in waiting:
        kind = type_of(tool)
        if kind is None and tool.keys() == {"function"}:
            continue  # Some compatible servers take a function for granted.
        if kind is None:
            raise unreadable("a tool in it has no type")
        if kind == "namespace":
            waiting += objects(field(tool, "tools") or [], "a tool")
        elif kind == "mcp":
            _server(asked, tool)
        elif kind == "image_generation":
            _IMAGE_TOOL.read(asked, tool)
        elif kind == "code_interpreter":
            _container(asked, kind, field(tool, "container"))
        elif kind == "shell":
            _container(asked, kind, field(tool, "environment"))
        elif search := _SEARCH.fullmatch(kind):
            _search(asked, search[1], tool)
        elif kind not in _CLOSED_TOOLS:
            asked.tool(kind)


def _search(asked: Asked, name: str, tool: Json) -> None:
    if name != "web_search":
        asked.tool(name)
        return
    filters = object_at(tool, "filters")
    domains = DomainFilter(
        domains_in(field(filters, "allowed_domains")),
        lambda only: Change(tool, tool | {"filters": filters | {"allowed_domains": only}}),
    )
    if not isinstance(field(tool, "external_web_access"), bool | None):
        raise unreadable("external_web_access in it is neither true nor false")
    asked.tool(name, domains, Change(tool, tool | {"external_web_access": False}))


def _server(asked: Asked, tool: Json) -> None:
    """A connector or a tunnel has no URL to decide on."""
    urls = [field(each, "server_url") for each in (tool, object_at(tool, "transport"))]
    names = [field(tool, key) for key in ("connector_id", "tunnel_id")]
    for url in filter(None, urls):
        asked.posts_to(url)
    for name in filter(None, names):
        asked.tool(f"mcp:{name_in(name, 'a connector')}")
    if not any(urls + names):
        asked.tool("mcp")


def _container(asked: Asked, name: str, container: object) -> None:
    """One that is named by its id may have been made with a network."""
    if isinstance(container, dict) and type_of(container) in _DESCRIBED_CONTAINERS:
        _network(asked, name, field(container, "network_policy"))
    elif container is not None:
        asked.tool(name)


def _network(asked: Asked, name: str, policy: object) -> None:
    if policy is None:
        return
    if not isinstance(policy, dict):
        raise unreadable("network_policy in it is not an object")
    kind, allowed = type_of(policy), domains_in(field(policy, "allowed_domains"))
    if kind == "allowlist":
        asked.tool(name, DomainFilter(allowed, lambda only: _only(policy, only)))
    elif kind != "disabled":
        asked.tool(name)


def _only(policy: Json, domains: list[str]) -> Change:
    return Change(policy, policy | {"allowed_domains": domains})


_TOOL_UPDATE = Shape(add=Shape(definition=_tools), replace=Shape(definition=_tools))


def _tools_of_an_item(asked: Asked, value: object) -> None:
    """A list of definitions, a change to them, or what an MCP server listed, which has no type."""
    _TOOL_UPDATE.read(asked, value)
    _tools(asked, [tool for tool in objects(value, "a tool") if type_of(tool) is not None])


_ITEM = Shape(
    image_url=media_url,
    file_url=media_url,
    audio_url=media_url,
    video_url=media_url,
    file_data=inline_data,
    tools=_tools_of_an_item,
)
_ITEM.add(content=_ITEM, output=_ITEM, audio=_ITEM, frames=_ITEM)


def _variables(asked: Asked, value: object) -> None:
    for variables in objects(value, "prompt.variables"):
        _ITEM.read(asked, list(variables.values()))


REQUEST = Shape(
    model=Asked.model,
    tools=_tools,
    prompt=Shape(variables=_variables),
    moderation=_NAMES_A_MODEL,
    svg=_NAMES_A_MODEL,
    network_policy=lambda asked, policy: _network(asked, "code_interpreter", policy),
    # The requests of a batch are in a file that was uploaded before.
    input_file_id=lambda asked, _: asked.tool("batch"),
    questions=Shape(instructions=_ITEM),
    **dict.fromkeys(("input", "instructions", "item", "items", "content"), _ITEM),
    **dict.fromkeys(("image", "images", "mask", "input_reference"), _ITEM),
)
REQUEST.add(session=REQUEST, response=REQUEST, delegation=REQUEST, responses=REQUEST)
