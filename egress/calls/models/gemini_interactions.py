"""Gemini's Interactions API, and the whole of a request to either of Gemini's APIs."""

from egress.calls.models import gemini_content
from egress.calls.models.asked import Asked, Change, DomainFilter, Json, domains_in, name_in
from egress.calls.models.gemini_content import file_uri, model, read_tool
from egress.calls.models.shapes import Shape, field, folded, objects, type_of

_CLOSED_TOOLS = ("function", "code_execution", "computer_use", "file_search", "tool_search")
_MEDIA_TYPES = ("image", "audio", "video", "document")


def _tools(asked: Asked, value: object) -> None:
    for tool in objects(value, "a tool"):
        kind = type_of(tool)
        read_tool(asked, tool, typed=kind is not None)
        if kind == "mcp_server" and (url := field(tool, "url")):
            asked.posts_to(url)
        elif kind is not None and kind not in _CLOSED_TOOLS:
            asked.tool("mcp" if kind == "mcp_server" else kind)


def _result(asked: Asked, value: object) -> None:
    """A function's result may be any JSON, where a `uri` is text. Only a media part is fetched."""
    waiting = [value]
    for each in waiting:
        if isinstance(each, list):
            waiting += each
        elif isinstance(each, dict):
            kinds = [kind for key, kind in each.items() if folded(key) == "type"]
            if any(isinstance(kind, str) and kind.lower() in _MEDIA_TYPES for kind in kinds):
                _MEDIA.read(asked, each)
            waiting.append(each.get("items"))


def _agent(asked: Asked, name: object) -> None:
    """It browses by itself, and stands where a model would."""
    asked.model(name := name_in(name, "an agent"))
    asked.tool(f"agent:{name}")


def _environment(asked: Asked, value: object) -> None:
    """A hosted sandbox has a network unless the request turns it off."""
    if not isinstance(value, dict):
        asked.tool("environment")
        return
    for source in objects(field(value, "sources") or [], "a source"):
        if type_of(source) != "skill_registry" and (place := field(source, "source")):
            has_scheme = not isinstance(place, str) or "://" in place
            start = "" if has_scheme else "gs://" if type_of(source) == "gcs" else "https://"
            file_uri(asked, f"{start}{place}" if start else place)
    network = field(value, "network")
    allowlist = field(network, "allowlist") if isinstance(network, dict) else network
    if allowlist != "disabled":
        asked.tool("environment", _filter_of(value, list(objects(allowlist or [], "a domain"))))


def _filter_of(environment: Json, entries: list[Json]) -> DomainFilter:
    allowed = domains_in([field(entry, "domain") for entry in entries])
    by_domain = dict(zip(allowed, entries, strict=True))

    def narrowed(domains: list[str]) -> Change:
        kept = [by_domain.get(domain, {"domain": domain}) for domain in domains]
        return Change(environment, environment | {"network": {"allowlist": kept}})

    return DomainFilter(allowed, narrowed)


_MEDIA = Shape(uri=file_uri)
_STEP = Shape(uri=file_uri, result=_result, added_tools=_tools)
_STEP.add(**dict.fromkeys(("content", "summary", *_MEDIA_TYPES), _STEP))


def _live_tools(asked: Asked, value: object) -> None:
    """A Live session's `contextUpdate` wraps its list in an object."""
    if isinstance(value, dict) and value.keys() == {"tools"}:
        value = value["tools"] or []
    _tools(asked, value)


REQUEST = Shape(
    **gemini_content.REQUEST.readers,
    tools=_live_tools,
    input=_STEP,
    agent=_agent,
    agent_config=Shape(model=model),
    environment=_environment,
)
# What holds a whole request, or the rest of one.
REQUEST.add(
    **dict.fromkeys(("generate_content_request", "requests", "request"), REQUEST),
    **dict.fromkeys(("batch", "input_config", "extra_body", "google", "interaction"), REQUEST),
    **dict.fromkeys(("setup", "bidi_generate_content_setup"), REQUEST),
    **dict.fromkeys(("client_content", "context_update"), REQUEST),
)
