"""Requests to model APIs, and a policy's verdict on them with no gateway."""

import json

from egress.calls.checks import decide_on_body
from egress.policy.body import Sent, Verdict
from egress.policy.normalise import normalise, raw_request_for
from tests.policy.deciding import judge

MESSAGES = "https://anthropic.test/v1/messages"
RESPONSES = "https://openai.test/v1/responses"
CHAT = "https://openai.test/v1/chat/completions"
GENERATE = "https://gemini.test/v1beta/models/gemini-3:generateContent"
INTERACTIONS = "https://gemini.test/v1beta/interactions"
SOCKET = "wss://openai.test/v1/responses"
REALTIME = "wss://openai.test/v1/realtime"
LIVE = "wss://gemini.test/ws/google.ai.generativelanguage.v1beta.GenerativeService.Bidi"
PROVIDERS = [{"host": f"{api}.test", "api": api} for api in ("anthropic", "openai", "gemini")]
URL = "https://far.test/a.png"


def policy(*allow, deny=(), allow_models=None, **models):
    models |= {"allow": allow_models} if allow_models else {}
    rest = {"models": models} if models else {}
    return judge(allow=[*PROVIDERS, *allow], deny=list(deny), **rest)


def verdict(rules, url, body, headers=None, method="POST") -> Verdict:
    """On a request or, at a wss:// URL, a message. A body that is not bytes is sent as JSON."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    pairs = tuple((name.encode(), value.encode()) for name, value in (headers or {}).items())
    is_message = url.startswith("wss:") and bool(data)
    method = "GET" if url.startswith("wss:") else method
    has_body = bool(data) and not is_message
    request, fault = normalise(raw_request_for(method, url, pairs, has_body=has_body))
    route = rules.route(request)
    assert not fault
    assert route.decision.allowed
    return decide_on_body(route.checks, Sent(request, data, is_message=is_message))


def reason(*asked, **options):
    refusal = verdict(*asked, **options).refusal
    return refusal and refusal.reason


def blocks(*content):
    return {"model": "m", "messages": [{"role": "user", "content": list(content)}]}


def items(*given):
    return {"model": "m", "input": list(given)}


def tools(*given):
    return {"model": "m", "tools": list(given)}


def parts(*given):
    return {"contents": [{"parts": list(given)}]}


def image(url=URL):
    return {"type": "image", "source": {"type": "url", "url": url}}


def mcp_server(url=URL):
    return {"model": "m", "mcp_servers": [{"type": "url", "name": "a", "url": url}]}


_INPUT_IMAGE = {"type": "input_image", "image_url": URL}
_FILE = {"fileData": {"fileUri": URL}}
_MEDIA = {"type": "document", "uri": URL}
_MCP = {"type": "mcp", "server_label": "a", "server_url": URL}
_IN_A_DOCUMENT = {"type": "document", "source": {"type": "content", "content": [image()]}}
_SEARCH = {"type": "web_search"}
_FETCH = {"type": "web_fetch_20260318", "name": "web_fetch"}
_ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": _FETCH}}
_NETWORK = {"type": "allowlist", "allowed_domains": ["far.test"]}
_OFFLINE = {"type": "remote", "network": "disabled"}

FETCHED = {
    "anthropic image": (MESSAGES, blocks(image())),
    "anthropic document": (MESSAGES, blocks(image() | {"type": "document"})),
    "anthropic tool result": (MESSAGES, blocks({"type": "tool_result", "content": [image()]})),
    "anthropic in a document": (MESSAGES, blocks({"content": [_IN_A_DOCUMENT]})),
    "anthropic fetched before": (MESSAGES, blocks({"content": {"content": _IN_A_DOCUMENT}})),
    "anthropic system": (MESSAGES, {"model": "m", "system": [image()]}),
    "anthropic count": (f"{MESSAGES}/count_tokens", blocks(image())),
    "anthropic batch": (f"{MESSAGES}/batches", {"requests": [{}, {"params": blocks(image())}]}),
    "anthropic other case": (MESSAGES, blocks({"Source": {"URL": URL}})),
    "anthropic at openai": ("https://openai.test/v1/messages", blocks(image())),
    "anthropic on openai's path": (f"{MESSAGES}/chat/completions", blocks(image())),
    "responses image": (RESPONSES, items({"content": [_INPUT_IMAGE]})),
    "responses file": (RESPONSES, items({"content": [{"type": "input_file", "file_url": URL}]})),
    "responses audio": (RESPONSES, items({"content": [{"audio_url": URL}]})),
    "responses output": (RESPONSES, items({"output": [_INPUT_IMAGE]})),
    "responses screenshot": (RESPONSES, items({"output": {"image_url": URL}})),
    "responses frames": (RESPONSES, items({"output": {"frames": [{"image_url": URL}]}})),
    "responses variable": (RESPONSES, {"prompt": {"id": "p", "variables": {"a": _INPUT_IMAGE}}}),
    "responses mask": (
        RESPONSES,
        tools({"type": "image_generation", "input_image_mask": {"image_url": URL}}),
    ),
    "responses compact": (f"{RESPONSES}/compact", items({"content": [_INPUT_IMAGE]})),
    "responses steer": (SOCKET, {"type": "response.steer", "input": [{"content": [_INPUT_IMAGE]}]}),
    "realtime item": (REALTIME, {"item": {"content": [_INPUT_IMAGE]}}),
    "conversation": (
        "https://openai.test/v1/conversations",
        {"items": [{"content": _INPUT_IMAGE}]},
    ),
    "image edit": ("https://openai.test/v1/images/edits", {"images": [{"image_url": URL}]}),
    "moderation": ("https://openai.test/v1/moderations", items({"image_url": {"url": URL}})),
    "chat image": (CHAT, blocks({"type": "image_url", "image_url": {"url": URL}})),
    "chat bare image": (CHAT, blocks({"type": "image_url", "image_url": URL})),
    "chat file": (CHAT, blocks({"type": "file", "file": {"file_data": URL}})),
    "chat at gemini": (
        "https://gemini.test/v1beta/openai/chat/completions",
        blocks({"image_url": {"url": URL}}),
    ),
    "gemini file": (GENERATE, parts(_FILE)),
    "gemini snake case": (GENERATE, parts({"file_data": {"file_uri": URL}})),
    "gemini both spellings": (GENERATE, parts({"fileData": {"fileUri": "", "file_uri": URL}})),
    "gemini no lists": (GENERATE, {"contents": {"parts": _FILE}}),
    "gemini system": (GENERATE, {"system_instruction": {"parts": [_FILE]}}),
    "gemini function": (GENERATE, parts({"functionResponse": {"parts": [_FILE]}})),
    "gemini count": (GENERATE, {"generateContentRequest": parts(_FILE)}),
    "gemini embeddings": (GENERATE, {"requests": [{"content": {"parts": [_FILE]}}]}),
    "gemini batch": (
        GENERATE,
        {"batch": {"inputConfig": {"requests": {"requests": [{"request": parts(_FILE)}]}}}},
    ),
    "gemini video": (GENERATE, {"instances": [{"video": {"uri": URL}}]}),
    "live turn": (LIVE, {"clientContent": {"turns": [{"parts": [_FILE]}]}}),
    "live result": (LIVE, {"tool_response": {"function_responses": [{"parts": [_FILE]}]}}),
    "interactions media": (INTERACTIONS, {"model": "m", "input": _MEDIA}),
    "interactions step": (INTERACTIONS, items({"type": "user_input", "content": [_MEDIA]})),
    "interactions result": (INTERACTIONS, items({"type": "function_result", "result": [_MEDIA]})),
    "interactions thought": (INTERACTIONS, items({"type": "thought", "summary": [_MEDIA]})),
    "interactions source": (
        INTERACTIONS,
        {"environment": _OFFLINE | {"sources": [{"type": "repository", "source": URL[8:]}]}},
    ),
}
"""Each has the provider GET `URL`."""

POSTED = {
    "anthropic mcp": (MESSAGES, mcp_server()),
    "responses mcp": (RESPONSES, tools(_MCP)),
    "responses additional": (RESPONSES, items({"type": "additional_tools", "tools": [_MCP]})),
    "responses found": (RESPONSES, items({"type": "tool_search_output", "tools": [_MCP]})),
    "responses added": (RESPONSES, items({"tools": {"add": [{"definition": _MCP}]}})),
    "responses replaced": (RESPONSES, items({"tools": {"replace": [{"definition": _MCP}]}})),
    "responses namespace": (RESPONSES, tools({"type": "namespace", "tools": [_MCP]})),
    "responses count": (f"{RESPONSES}/input_tokens", tools(_MCP)),
    "responses socket": (SOCKET, {"type": "response.create"} | tools(_MCP)),
    "realtime session": (REALTIME, {"type": "session.update", "session": {"tools": [_MCP]}}),
    "realtime response": (REALTIME, {"type": "response.create", "response": {"tools": [_MCP]}}),
    "openai webhook": ("https://openai.test/v1/webhook_endpoints", {"url": URL}),
    "gemini mcp": (GENERATE, tools({"mcpServers": [{"streamable_http_transport": {"url": URL}}]})),
    "gemini bare mcp": (GENERATE, tools({"mcpServers": [{"url": URL}]})),
    "gemini endpoint": (GENERATE, tools({"retrieval": {"externalApi": {"endpoint": URL}}})),
    "gemini output": (GENERATE, {"generationConfig": {"responseFormat": {"gcsUri": URL}}}),
    "interactions mcp": (INTERACTIONS, tools({"type": "mcp_server", "url": URL})),
    "interactions webhook": (INTERACTIONS, {"webhook_config": {"uris": [URL]}}),
    "interactions one webhook": (INTERACTIONS, {"webhookConfig": {"uris": URL}}),
}
"""Each has the provider POST to `URL`."""

HOSTED = {
    "anthropic search": ("web_search", MESSAGES, tools({"type": "web_search_20250305"})),
    "anthropic fetch": ("web_fetch", MESSAGES, tools(_FETCH)),
    "anthropic addition": ("web_fetch", MESSAGES, blocks(_ADDITION)),
    "anthropic compaction": ("web_fetch", MESSAGES, blocks({"tool_changes": [_ADDITION]})),
    "anthropic unknown": ("mail_20280101", MESSAGES, tools({"type": "mail_20280101"})),
    "anthropic later version": (
        "code_execution_20280101",
        MESSAGES,
        tools({"type": "code_execution_20280101"}),
    ),
    "anthropic agent": ("agent", "https://anthropic.test/v1/sessions/1/events", {}),
    "responses search": ("web_search", RESPONSES, tools(_SEARCH)),
    "responses dated": ("web_search", RESPONSES, tools({"type": "web_search_2025_08_26"})),
    "responses live": ("web_search", RESPONSES, tools(_SEARCH | {"external_web_access": True})),
    "responses preview": (
        "web_search_preview",
        RESPONSES,
        tools({"type": "web_search_preview_2025_03_11", "external_web_access": False}),
    ),
    "responses connector": (
        "mcp:gmail",
        RESPONSES,
        tools({"type": "mcp", "connector_id": "gmail"}),
    ),
    "responses tunnel": ("mcp:t1", RESPONSES, tools({"type": "mcp", "tunnel_id": "t1"})),
    "responses interpreter": (
        "code_interpreter",
        RESPONSES,
        tools({"type": "code_interpreter", "container": {"network_policy": _NETWORK}}),
    ),
    "responses container": (
        "code_interpreter",
        RESPONSES,
        tools({"type": "code_interpreter", "container": "cntr_1"}),
    ),
    "responses shell": (
        "shell",
        RESPONSES,
        tools({"type": "shell", "environment": {"network_policy": _NETWORK}}),
    ),
    "responses shell by id": (
        "shell",
        RESPONSES,
        tools({"type": "shell", "environment": {"type": "container_reference"}}),
    ),
    "responses unknown": ("mail", RESPONSES, items({"tools": [{"type": "mail"}]})),
    "openai container": (
        "code_interpreter",
        "https://openai.test/v1/containers",
        {"network_policy": _NETWORK},
    ),
    "openai batch": ("batch", "https://openai.test/v1/batches", {"input_file_id": "f"}),
    "openai agent": ("agent", "https://openai.test/V1//agents/sessions/", {}),
    "codex search": ("web_search", "https://openai.test/v1/alpha/search", {}),
    "chat options": ("web_search", CHAT, {"model": "m", "web_search_options": {}}),
    "chat model": ("web_search", CHAT, {"model": "gpt-4o-search-preview-2025-03-11"}),
    "gemini url": ("url_context", GENERATE, tools({"urlContext": {}})),
    "gemini search": ("google_search", GENERATE, {"tools": {"google_search": {}}}),
    "gemini maps": ("google_maps", GENERATE, tools({"codeExecution": {}, "googleMaps": {}})),
    "gemini beside a type": (
        "url_context",
        GENERATE,
        tools({"type": "function", "urlContext": {}}),
    ),
    "gemini exa": ("exa_ai_search", GENERATE, tools({"exaAiSearch": {}})),
    "gemini unknown": ("send_mail", GENERATE, tools({"sendMail": {}})),
    "gemini batch file": ("batch", GENERATE, {"batch": {"inputConfig": {"fileName": "files/a"}}}),
    "live setup": ("google_search", LIVE, {"setup": tools({"googleSearch": {}})}),
    "live update": (
        "url_context",
        LIVE,
        {"contextUpdate": {"tools": {"tools": [{"urlContext": {}}]}}},
    ),
    "interactions url": ("url_context", INTERACTIONS, tools({"type": "url_context"})),
    "interactions retrieval": ("retrieval", INTERACTIONS, tools({"type": "retrieval"})),
    "interactions added": (
        "google_search",
        INTERACTIONS,
        items({"type": "system_input", "added_tools": [{"type": "google_search"}]}),
    ),
    "interactions agent": ("agent:deep-research", INTERACTIONS, {"agent": "deep-research"}),
    "interactions sandbox": ("environment", INTERACTIONS, {"environment": {"type": "remote"}}),
    "interactions old sandbox": ("environment", INTERACTIONS, {"environment": "env_1"}),
}
"""Each with the name under which it must be listed."""

_LOOKALIKE = image() | _INPUT_IMAGE | _FILE | {"tools": [_SEARCH], "uri": URL, "model": 5}
ORDINARY = {
    "anthropic text": (MESSAGES, blocks({"type": "text", "text": json.dumps(_LOOKALIKE)})),
    "anthropic arguments": (MESSAGES, blocks({"type": "tool_use", "input": _LOOKALIKE})),
    "anthropic schema": (MESSAGES, tools({"name": "web_fetch", "input_schema": _LOOKALIKE})),
    "anthropic history": (
        MESSAGES,
        blocks(
            {"type": "text", "citations": [{"url": URL}]},
            {"type": "search_result", "source": URL, "content": []},
            {"type": "web_search_tool_result", "content": [{"url": URL}]},
            {"type": "web_fetch_tool_result", "content": {"url": URL}},
            {"type": "mcp_tool_listing", "tools": [{"name": "a"}]},
        ),
    ),
    "anthropic tools": (
        MESSAGES,
        tools(
            *({"type": f"{name}_20250124"} for name in ("bash", "text_editor", "computer")),
            *({"type": name} for name in ("custom", "memory_20250818", "tool_search_tool_bm25")),
            *({"type": name} for name in ("code_execution_20260521", "mcp_toolset", None)),
        )
        | {"container": "c1", "mcp_servers": []},
    ),
    "responses arguments": (
        RESPONSES,
        items({"type": "tool_search_call", "arguments": _LOOKALIKE}),
    ),
    "responses schema": (RESPONSES, tools({"type": "function", "parameters": _LOOKALIKE})),
    "responses history": (
        RESPONSES,
        items(
            {"content": [{"type": "output_text", "annotations": [{"url": URL}]}]},
            {"type": "web_search_call", "action": {"type": "open_page", "url": URL}},
            {"type": "function_call_output", "output": URL},
            {"type": "mcp_list_tools", "tools": [{"name": "a", "input_schema": _LOOKALIKE}]},
        )
        | {"previous_response_id": "r", "metadata": {"image_url": URL}},
    ),
    "responses data": (
        RESPONSES,
        items({"content": [{"image_url": "data:image/png;base64,AA"}, {"file_data": "AA=="}]}),
    ),
    "responses tools": (
        RESPONSES,
        tools(
            *({"type": name} for name in ("custom", "apply_patch", "local_shell", "tool_search")),
            *({"type": name} for name in ("file_search", "image_generation", "shell", "computer")),
            {"type": "namespace", "tools": [{"type": "function"}]},
            {"type": "shell", "environment": {"type": "local"}},
            {"type": "code_interpreter", "container": {"type": "auto"}},
            {"type": "shell", "environment": {"network_policy": {"type": "disabled"}}},
            _SEARCH | {"external_web_access": False},
        ),
    ),
    "embeddings": ("https://openai.test/v1/embeddings", items(URL, [1, 2])),
    "chat text": (CHAT, {"model": "m", "messages": [{"content": URL}], "web_search_options": None}),
    "chat tools at anthropic": (
        "https://anthropic.test/v1/chat/completions",
        tools({"type": "function", "function": {"parameters": _LOOKALIKE}}),
    ),
    "gemini calls": (
        GENERATE,
        parts({"functionCall": {"args": _LOOKALIKE}}, {"functionResponse": {"response": _FILE}}),
    ),
    "gemini own files": (
        GENERATE,
        parts(
            {"fileData": {"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a-1"}},
            {"fileData": {"fileUri": "files/a1"}},
        ),
    ),
    "gemini tools": (
        GENERATE,
        tools(
            {"function_declarations": [{"parameters": _LOOKALIKE}], "googleSearch": None},
            {"codeExecution": {}, "fileSearch": {}, "retrieval": {"vertexRagStore": {}}},
        ),
    ),
    "interactions own result": (
        INTERACTIONS,
        items({"type": "function_result", "result": {"Type": "page", "uri": URL}})
        | {"environment": _OFFLINE, "tools": [{"type": "function", "parameters": _LOOKALIKE}]},
    ),
}
"""None of these has the provider reach anything."""
