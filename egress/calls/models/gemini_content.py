"""Gemini's generateContent, with its token counts, embeddings, caches, batches and Live API."""

import re

from egress.calls.models.asked import Asked, Json, name_in
from egress.calls.models.rules import in_snake_case
from egress.calls.models.shapes import Shape, each_text, folded, objects

_OWN_FILE = re.compile(
    r"(?:https://generativelanguage\.googleapis\.com/v1[a-z0-9]*/)?files/[-a-z0-9]+"
    r"(?::download\?alt=media)?"
)
_CLOSED_TOOLS = frozenset(
    map(folded, ("functionDeclarations", "codeExecution", "computerUse", "fileSearch"))
)
_OWN_STORES = frozenset(map(folded, ("vertexAiSearch", "vertexRagStore", "disableAttribution")))
_HOSTED_TOOLS = {
    folded(name): name
    for name in (
        *("url_context", "google_search", "google_search_retrieval", "google_maps"),
        *("enterprise_web_search", "parallel_ai_search", "exa_ai_search"),
    )
}


def model(asked: Asked, name: object) -> None:
    """Without `models/` or a project's path before it."""
    asked.model(name_in(name, "a model").rpartition("models/")[2])


def file_uri(asked: Asked, uri: object) -> None:
    if not (isinstance(uri, str) and _OWN_FILE.fullmatch(uri)):
        asked.fetches(_as_url(uri))


def output_uri(asked: Asked, uri: object) -> None:
    asked.posts_to(_as_url(uri))


def _as_url(uri: object) -> object:
    """Anyone can own a bucket, and see what is asked of it."""
    if isinstance(uri, str) and uri.startswith("gs://"):
        return f"https://storage.googleapis.com/{uri.removeprefix('gs://')}"
    return uri


def read_tool(asked: Asked, tool: Json, *, typed: bool) -> None:
    """Each key is a tool. Where the Interactions API's `type` is one, the others are settings."""
    for key, settings in tool.items():
        name = folded(key)
        if settings is None or name in _CLOSED_TOOLS:
            continue
        if name in _HOSTED_TOOLS:
            asked.tool(_HOSTED_TOOLS[name])
        elif name == "mcpservers":
            for server in objects(settings, "an MCP server"):
                _reached(asked, server, "mcp", _SERVER)
        elif name == "retrieval":
            for retrieval in objects(settings, "retrieval"):
                if not _OWN_STORES.issuperset(map(folded, retrieval)):
                    _reached(asked, retrieval, "retrieval", _RETRIEVAL)
        elif not typed:
            asked.tool(in_snake_case(name_in(key, "a tool")))


def _reached(asked: Asked, settings: Json, name: str, shape: Shape) -> None:
    """By its URL. One that shows none counts as a hosted tool."""
    found = Asked()
    shape.read(found, settings)
    for _, url in found.urls:
        asked.posts_to(url)
    if not found.urls:
        asked.tool(name)


_SERVER = Shape(url=Asked.posts_to, streamable_http_transport=Shape(url=Asked.posts_to))
_RETRIEVAL = Shape(external_api=Shape(endpoint=Asked.posts_to))

_CONTENT = Shape(file_data=Shape(file_uri=file_uri))
_CONTENT.add(parts=_CONTENT, function_response=_CONTENT, function_responses=_CONTENT)

_OUTPUT = Shape(gcs_uri=output_uri, output_uri_prefix=output_uri, storage_uri=output_uri)
_OUTPUT.add(response_format=_OUTPUT, video=_OUTPUT, image=_OUTPUT, generation_output_config=_OUTPUT)

# What Imagen and Veo are given.
_MEDIA = Shape(uri=file_uri, gcs_uri=file_uri)
_MEDIA.add(**dict.fromkeys(("image", "video", "last_frame", "mask", "reference_images"), _MEDIA))
_MEDIA.add(reference_image=_MEDIA)

_WEBHOOK = Shape(uris=each_text(Asked.posts_to))


def _batch_file(asked: Asked, _: object) -> None:
    """Its requests are in a file that was uploaded before."""
    asked.tool("batch")


REQUEST = Shape(
    model=model,
    instances=_MEDIA,
    webhook_config=_WEBHOOK,
    **dict.fromkeys(("file_name", "gcs_source", "bigquery_source"), _batch_file),
    **dict.fromkeys(("contents", "content", "system_instruction"), _CONTENT),
    **dict.fromkeys(("turns", "tool_response"), _CONTENT),
    **dict.fromkeys(("generation_config", "generation_output_config"), _OUTPUT),
    **dict.fromkeys(("response_format", "parameters"), _OUTPUT),
)
"""Without `tools`, which the Interactions API has too, in another form."""
