"""Which model a request calls, and bodies that cannot be read."""

import random

import pytest
import yaml

from egress.calls.models.asked import MAX_MODELS, MAX_TOOL_NAMES
from egress.records import Call
from tests.calls.models.asking import (
    CHAT,
    FETCHED,
    GENERATE,
    HOSTED,
    INTERACTIONS,
    LIVE,
    MESSAGES,
    POSTED,
    REALTIME,
    RESPONSES,
    SOCKET,
    URL,
    blocks,
    image,
    parts,
    policy,
    reason,
    tools,
    verdict,
)

CLOSED, ONLY_M = policy(), policy(allow_models=["m"])
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}
SPEECH = "https://openai.test/v1/audio/transcriptions"


def form(**fields):
    part = '--cut\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    return ("".join(part.format(*pair) for pair in fields.items()) + "--cut--\r\n").encode()


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (MESSAGES, {"model": "big"}),
        (MESSAGES, tools({"type": "advisor_20260301", "model": "big"})),
        (MESSAGES, {"model": "m", "fallbacks": [{"model": "big"}]}),
        (f"{MESSAGES}/batches", {"requests": [{"params": {"model": n}} for n in ("m", "big")]}),
        (RESPONSES, tools({"type": "image_generation", "model": "big"})),
        (SOCKET, {"type": "response.create", "model": "big"}),
        (f"{REALTIME}?model=big", b""),
        (REALTIME, {"type": "session.update", "session": {"model": "big"}}),
        ("https://openai.test/openai/deployments/big/chat/completions", {"model": "m"}),
        ("https://gemini.test/v1beta/models/big:streamGenerateContent?alt=sse", parts()),
        ("https://gemini.test/v1beta/models/%62ig%3AgenerateContent", {"model": "m"}),
        (GENERATE.replace("gemini-3", "m"), {"requests": [{"model": "models/big"}]}),
        ("https://gemini.test/v1beta/openai/chat/completions", {"model": "models/big"}),
        (LIVE, {"setup": {"model": "projects/p/locations/l/publishers/google/models/big"}}),
        (INTERACTIONS, {"model": "big"}),
    ],
)
def test_every_model_that_is_named_must_be_allowed(url, body):
    refused = verdict(ONLY_M, url, body)
    assert (refused.refusal.reason, refused.calls[0].model) == ("model-not-allowed", "big")
    assert yaml.safe_load(refused.refusal.fix) == {"models": {"allow": ["big"]}}
    assert reason(policy(allow_models=["m", "b*"]), url, body) is None


def test_the_model_that_is_called_comes_first():
    asked = {"tools": [{"type": "advisor_20260301", "model": "b"}, {"type": "web_search_20250305"}]}
    calls = verdict(policy(hosted_tools=["web_search"]), MESSAGES, asked | {"model": "a"}).calls
    assert [(call.model, call.tool) for call in calls] == [
        ("a", None),
        ("b", None),
        ("a", "web_search"),
    ]


@pytest.mark.parametrize(
    ("url", "body"), [(RESPONSES, {"prompt": {"id": "p"}}), (SOCKET, {"type": "response.create"})]
)
def test_a_model_that_is_not_shown_is_refused_only_under_allow(url, body):
    assert verdict(CLOSED, url, body).calls == (Call("openai"),)
    assert reason(ONLY_M, url, body) == "model-not-allowed"


@pytest.mark.parametrize(
    ("method", "url", "body"),
    [
        ("GET", "https://openai.test/v1/models/big", b""),
        ("POST", f"{RESPONSES}/r1/cancel", b""),
        ("GET", SOCKET, b""),
        ("GET", REALTIME, {"type": "response.create"}),
        ("GET", LIVE, {"realtimeInput": {"text": "hello"}}),
    ],
)
def test_what_calls_no_model_has_no_call(method, url, body):
    passed = verdict(ONLY_M, url, body, method=method)
    assert (passed.refusal, passed.calls) == (None, ())


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (MESSAGES, b"model=m"),
        (MESSAGES, b'{"tools": [{"type": "web_search_20250305"}], "tools": []}'),
        (MESSAGES, [tools({"type": "web_search_20250305"})]),
        (MESSAGES, {"model": ["m"]}),
        (MESSAGES, {"model": "m" * 201}),
        (MESSAGES, {"model": "m", "Model": "big"}),
        (MESSAGES, tools({"type": "custom", "Type": "web_search_20250305"})),
        (MESSAGES, tools({"type": ["web_search_20250305"]})),
        (MESSAGES, {"tools": '[{"type": "web_search_20250305"}]'}),
        (MESSAGES, tools({"type": "web_search_20250305", "allowed_domains": "far.test"})),
        (MESSAGES, blocks(image([URL]))),
        (MESSAGES, {"fallbacks": [{"model": str(n)} for n in range(MAX_MODELS + 1)]}),
        (MESSAGES, tools(*({"type": str(n)} for n in range(MAX_TOOL_NAMES + 1)))),
        (RESPONSES, tools({"name": "a"})),
        (RESPONSES, tools({"type": "web_search", "external_web_access": 0})),
        (RESPONSES, tools({"type": "web_search", "filters": []})),
        (RESPONSES, tools({"type": "shell", "environment": {"network_policy": "all"}})),
        (f"{GENERATE}?tools.urlContext=", parts()),
        (SOCKET, b"\x08\x01"),
    ],
)
def test_what_cannot_be_read_in_one_way_is_refused(url, body):
    assert reason(policy(hosted_tools=["*"]), url, body) == "uninspectable"


def test_another_model_does_not_stand_in_for_one_that_is_not_shown():
    stored = {"prompt": {"id": "p"}, "moderation": {"model": "m"}}
    assert reason(ONLY_M, f"{RESPONSES}?model=m", stored) == "model-not-allowed"


def test_a_get_that_asks_to_be_taken_for_a_post_is_read_as_one():
    url = f"{GENERATE}?$httpMethod=POST"
    assert reason(ONLY_M, url, b"", method="GET") == "model-not-allowed"
    assert reason(CLOSED, f"{url}&tools.urlContext=", b"", method="GET") == "uninspectable"


def test_a_hosted_agent_is_not_started_without_a_body_either():
    url = "https://anthropic.test/v1/deployments/d1/run"
    assert reason(CLOSED, url, b"") == "tool-not-allowed"
    assert reason(CLOSED, url, b"", method="GET") is None


def test_json_that_a_server_would_read_as_something_else_is_refused():
    kind = {"Content-Type": "application/x-protobuf"}
    assert reason(CLOSED, GENERATE, parts(), kind) == "uninspectable"


def test_a_url_is_found_at_any_depth():
    body = b'{"messages":' + b'{"content":' * 2000 + b'{"source":{"url":"%s"}}' % URL.encode()
    assert reason(CLOSED, MESSAGES, body + b"}" * 2001) == "host-not-allowed"


@pytest.mark.parametrize(
    ("url", "headers", "expected"),
    [
        ("https://anthropic.test/v1/files", FORM, None),
        ("https://openai.test/v1/uploads/u1/parts", FORM, None),
        ("https://gemini.test/upload/v1beta/files?upload_id=1", {}, None),
        ("https://openai.test/v1/files", {}, "uninspectable"),
        (CHAT, FORM, "uninspectable"),
        (
            "https://openai.test/v1/files",
            FORM | {"X-Original-URL": "/v1/responses"},
            "uninspectable",
        ),
        (f"{RESPONSES};/v1/files", FORM, "uninspectable"),
    ],
)
def test_only_a_files_upload_passes_unread(url, headers, expected):
    assert reason(ONLY_M, url, form(file="anything"), headers) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"model": "m", "file": "sound", "prompt": f"[{URL}", "include[]": "a"}, None),
        ({"model": "big"}, "model-not-allowed"),
        ({"file": "sound"}, "model-not-allowed"),
        ({"model": "m", "images[][image_url]": URL}, "host-not-allowed"),
        ({"model": "m", "input_reference": f'{{"image_url": "{URL}"}}'}, "host-not-allowed"),
        ({"model": "m", 'a"; name="model': "big"}, "uninspectable"),
    ],
)
def test_a_call_with_a_file_is_read_as_a_form(fields, expected):
    assert reason(ONLY_M, SPEECH, form(**fields), FORM) == expected


def _disturbed(value, chance):
    """With keys added and in another order, and now and then an object for a list of one."""
    if isinstance(value, list):
        return [_disturbed(each, chance) for each in value]
    if not isinstance(value, dict) or value.keys() == {"tools"}:
        return value
    pairs = [(key, _disturbed(each, chance)) for key, each in value.items()]
    pairs = [
        (
            key,
            each[0]
            if isinstance(each, list) and len(each) == 1 and chance.random() < 0.3
            else each,
        )
        for key, each in pairs
    ]
    pairs += [(f"note{n}", None) for n in range(chance.randrange(3))]
    chance.shuffle(pairs)
    return dict(pairs)


def test_no_order_or_added_key_hides_what_reaches_outside():
    chance = random.Random(13)
    cases = [*FETCHED.values(), *POSTED.values(), *(case[1:] for case in HOSTED.values())]
    for url, body in cases * 10:
        changed = _disturbed(body, chance)
        assert reason(CLOSED, url, changed), changed
