"""Rules with `api` in a real gateway: the makers' SDKs, and every way in which a body can come."""

import asyncio
import base64
import json
import secrets

import pytest
from websockets.exceptions import ConnectionClosed

from egress.policy.body import MAX_CALL_BYTES
from tests.calls.models.asking import URL, blocks, image, tools
from tests.support.routes import COMPRESSORS, Reply, json_reply

KEPT = f"kept{secrets.token_hex(12)}.test"
"""A protected value that is also one of a tool's domains."""
SECRET = f"Zq{secrets.token_hex(12)}Xw"
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
ANSWER = {"id": "a", "content": [], "output": [], "choices": [], "status": "completed"}
FIX = r"add to the policy: models: \{hosted_tools: \["


def _answer(request):
    if b'"stream":true' not in request.body[:2000].replace(b" ", b""):
        return json_reply(ANSWER)
    event = b'event: message_stop\ndata: {"type": "message_stop"}\n\n'
    return Reply([event], headers={"content-type": "text/event-stream"})


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    shared_origin.routes["/v1*"] = _answer
    shared_origin.on_message = lambda *_: ['{"type": "response.completed", "setupComplete": {}}']
    port = {"port": shared_origin.port}
    redacting = port | {"leaks": {"action": "redact"}}
    policy = {
        "allow": [
            {"host": "anthropic.test", "api": "anthropic", "paths": ["/v1/**"]} | redacting,
            {"host": "anthropic.test"} | port,
            {"host": "openai.test", "api": "openai"} | redacting,
            {"host": "gemini.test", "api": "gemini"} | port,
            {"host": "pictures.test", "methods": ["GET"]},
        ],
        "models": {"hosted_tools": [{"name": "web_fetch", "domains": ["docs.test", KEPT]}]},
        "leaks": {"protect": ["env:KEPT", "env:SECRET"]},
    }
    return shared_proxy(policy, env={"KEPT": KEPT, "SECRET": SECRET})


@pytest.fixture
def post(gateway, origin):
    def send(body, headers=None, path="/v1/messages"):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return gateway.request("POST", origin.url("anthropic.test", path), headers, data)

    return send


@pytest.fixture
def client_settings(gateway, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, gateway.env.get(name, ""))


def test_anthropics_sdk_works_and_shows_a_refusal(client_settings, gateway, origin):
    import anthropic

    with anthropic.Anthropic(api_key="x", base_url=origin.url("anthropic.test")) as c:
        asked = blocks(image("https://pictures.test/a.png")) | {"max_tokens": 1}
        with pytest.raises(anthropic.PermissionDeniedError, match=rf"{FIX}web_search\]"):
            c.messages.create(**asked, tools=[SEARCH], stream=True)
        with pytest.raises(anthropic.PermissionDeniedError, match=r"allow: \[far.test\]"):
            c.messages.count_tokens(**blocks(image()))
        assert origin.requests == []
        assert [event.type for event in c.messages.create(**asked, stream=True)] == ["message_stop"]
        assert c.files.upload(file=("a.json", json.dumps(tools(SEARCH)).encode())).id == "a"
    record = gateway.records("request", decision="allow", path="/v1/messages")[-1]
    assert record["call"] == {"api": "anthropic", "model": "m"}
    assert record["more_calls"][0]["url"] == "https://pictures.test/a.png"


def test_a_search_that_is_taken_offline_is_told_and_recorded(gateway, origin):
    asked = json.dumps(tools({"type": "web_search"}) | {"model": "m"})
    url = origin.url("openai.test", "/v1/responses")
    assert gateway.request("POST", url, {}, asked).refusal == "tool-not-allowed"
    assert gateway.request("POST", url, {"originator": "codex_exec"}, asked).status == 200
    assert [json.loads(r.body)["tools"][0]["external_web_access"] for r in origin.requests] == [
        False
    ]
    record = gateway.records("request")[-1]
    assert [call["operation"] for call in record["more_calls"]] == ["offline web_search"]
    assert "own index" in gateway.wait_for_record("response", id=record["id"])["notice"]


def test_openais_sdk_works_and_shows_a_refusal(client_settings, gateway, origin):
    import openai

    with openai.OpenAI(api_key="x", base_url=origin.url("openai.test", "/v1")) as client:
        with pytest.raises(openai.PermissionDeniedError, match=rf"{FIX}web_search\]"):
            client.chat.completions.create(model="m", messages=[], web_search_options={})
        server = {"type": "mcp", "server_label": "a", "server_url": "https://pictures.test/mcp"}
        with pytest.raises(openai.PermissionDeniedError, match="POST is not allowed on pictures"):
            client.responses.create(model="m", input="Hello", tools=[server])
        assert origin.requests == []
        assert client.responses.create(model="m", input=f"What is {URL}?").id == "a"
        client.audio.transcriptions.create(model="ears", file=("a.wav", b"RIFF\r\n--"))
        assert gateway.records("request")[-1]["call"]["model"] == "ears"
        with client.responses.connect() as socket:
            socket.response.create(model="m", input="Hello")
            assert socket.recv().type == "response.completed"
            socket.response.create(model="m", tools=[{"type": "web_search"}])
            assert "hosted_tools: [web_search]" in socket.recv().error.message
    assert len(origin.requests[-1].messages) == 1


def test_googles_sdk_works_and_shows_a_refusal(client_settings, origin):
    from google import genai

    async def live(**config):
        async with client.aio.live.connect(model="m", config=config):
            pass

    options = {"base_url": origin.url("gemini.test")}
    with genai.Client(api_key="x", http_options=options) as client:
        search = {"tools": [{"google_search": {}}]}
        with pytest.raises(genai.errors.ClientError, match=rf"{FIX}google_search\]"):
            client.models.generate_content(model="m", contents="Hello", config=search)
        with pytest.raises(Exception, match=r"allow: \[far.test\]"):
            client.interactions.create(model="m", input="Hello", webhook_config={"uris": [URL]})
        assert origin.requests == []
        client.models.generate_content(model="m", contents=URL)
        with pytest.raises(genai.errors.APIError, match=r"hosted_tools: \[google_search\]"):
            asyncio.run(live(**search))
        asyncio.run(live())
    assert [len(request.messages) for request in origin.requests] == [0, 0, 1]


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compressed_body_is_read_and_arrives_as_it_was_sent(post, origin, encoding):
    def packed(body):
        return COMPRESSORS[encoding](json.dumps(body).encode())

    headers = {"Content-Encoding": encoding}
    assert post(packed(tools(SEARCH)), headers).refusal == "tool-not-allowed"
    assert origin.requests == []
    assert post(plain := packed(blocks()), headers).status == 200
    assert (
        post(packed(tools(FETCH | {"allowed_domains": ["docs.test", "a.test"]})), headers).status
        == 200
    )
    unchanged, held = origin.requests
    assert (unchanged.body, unchanged.header("content-encoding")) == (plain, encoding)
    assert json.loads(held.body) == tools(FETCH | {"allowed_domains": ["docs.test"]})
    assert held.header("content-encoding") is None


def test_a_chunked_body_is_read_whole(post, origin):
    def drips(body):
        return (bytes([byte]) for byte in json.dumps(body).encode())

    assert post(drips(blocks(image()))).refusal == "host-not-allowed"
    assert origin.requests == []
    assert post(drips(tools(FETCH | {"allowed_domains": ["docs.test", "a.test"]}))).status == 200
    assert json.loads(origin.requests[0].body) == tools(FETCH | {"allowed_domains": ["docs.test"]})


def test_a_large_body_is_read_to_its_end(post, origin):
    long = {"type": "text", "text": "Many words. " * 800_000}
    assert post(blocks(long, image())).refusal == "host-not-allowed"
    assert origin.requests == []
    assert post(blocks(long)).status == 200
    assert origin.requests[0].body == json.dumps(blocks(long)).encode()
    assert (
        post(blocks(long) | tools(FETCH | {"allowed_domains": ["docs.test", "a.test"]})).status
        == 200
    )
    assert json.loads(origin.requests[1].body)["tools"][0]["allowed_domains"] == ["docs.test"]


def test_a_call_past_the_limit_is_refused_and_a_file_is_not(gateway, post, origin, tmp_path):
    packed = COMPRESSORS["zstd"](b" " * MAX_CALL_BYTES + b"{}")
    assert "larger than 64 MiB" in post(packed, {"Content-Encoding": "zstd"}).text
    (large := tmp_path / "large").write_bytes(b" " * MAX_CALL_BYTES + b"{}")
    refused = gateway.curl("--json", f"@{large}", origin.url("anthropic.test", "/v1/messages"))
    assert "larger than 64 MiB" in refused.stdout
    assert origin.requests == []
    gateway.curl("-F", f"file=@{large}", origin.url("anthropic.test", "/v1/files"))
    assert origin.requests[0].size > MAX_CALL_BYTES


def test_a_fragmented_message_is_decided_whole(gateway, origin):
    allowed = json.dumps({"type": "response.create", "model": "m", "input": "Hello"})
    refused = json.dumps({"type": "response.create"} | tools({"type": "web_search"}))
    with gateway.websocket(origin.url("openai.test", "/v1/responses", "wss")) as socket:
        socket.send(iter(allowed))
        socket.recv()
        socket.send(iter(refused))
        assert json.loads(socket.recv())["error"]["code"] == "tool-not-allowed"
        with pytest.raises(ConnectionClosed, match="1008"):
            socket.recv()
    assert origin.requests[0].messages == [allowed]
    assert gateway.records("call")[-1]["call"] == {"api": "openai", "model": "m"}
    ended = gateway.wait_for_record("response", id=gateway.records("call")[-1]["id"])
    assert (ended["reason"], ended["call"]["tool"]) == ("tool-not-allowed", "web_search")


def test_a_redaction_cannot_take_out_a_limit(post, origin):
    assert post(tools(FETCH | {"allowed_domains": [KEPT]})).status == 403
    assert origin.requests == []
    assert post(tools(FETCH | {"allowed_domains": ["docs.test"]}) | {"system": KEPT}).status == 200
    assert KEPT.encode() not in origin.raw


@pytest.mark.parametrize("place", ["https://far.test/{}", "https://{}.far.test/"])
@pytest.mark.parametrize("encoded", [False, True])
def test_a_leak_in_a_refused_url_is_recorded_and_masked(gateway, post, origin, place, encoded):
    secret = base64.urlsafe_b64encode(SECRET.encode()).decode().rstrip("=") if encoded else SECRET
    answer = post(blocks(image(place.format(secret))))
    assert (answer.refusal, origin.requests) == ("host-not-allowed", [])
    assert gateway.records("request")[-1]["findings"]
    assert secret.lower() not in (gateway.log + gateway.stderr).lower()


@pytest.mark.parametrize("path", ["/v1/messages", "/V1/messages/", "/other/../v1/messages"])
def test_a_wider_rule_does_not_lift_the_conditions(post, origin, path):
    assert post(tools(SEARCH), path=path).refusal == "tool-not-allowed"
    assert origin.requests == []
    assert post(tools(SEARCH), path="/echo").status == 200
