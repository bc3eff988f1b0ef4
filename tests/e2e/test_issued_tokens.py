"""A token that a host gave may go back to it, and on to the hosts that name it."""

import base64
import gzip
import json
import secrets

import pytest

from tests.leaks.samples import checksummed, private_key
from tests.support.routes import Reply, json_reply

FORGE = ["forge.test", "archive.test", "uploads.test"]


def new_jwt():
    parts = [b'{"alg":"RS256","typ":"JWT"}', b'{"sub":"%s"}' % secrets.token_hex(9).encode()]
    encoded = map(base64.urlsafe_b64encode, [*parts, secrets.token_bytes(64)])
    return b".".join(encoded).replace(b"=", b"").decode()


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    def rule(host, **leaks):
        return {"host": f"{host}:{shared_origin.port}", **({"leaks": leaks} if leaks else {})}

    policy = {
        "allow": [
            *map(rule, [*FORGE, "login.test", "other.test", "shop.test"]),
            rule("api.test", tokens_from=["login.test"]),
            rule("bound.test", tokens_from=["login.test"]),
            rule("model.test", action="redact"),
        ],
        "credentials": {"FORGE": {"hosts": FORGE}, "SHOP": {"hosts": ["shop.test", "bound.test"]}},
    }
    env = {"FORGE": secrets.token_hex(20), "SHOP": secrets.token_hex(20)}
    return shared_proxy(policy, env=env)


@pytest.fixture
def ask(gateway, origin):
    def ask(host, reply, method="POST"):
        origin.routes["/ask"] = lambda _: reply
        response = gateway.request(method, origin.url(host, "/ask"))
        assert response.refusal is None
        origin.forget()

    return ask


@pytest.fixture
def use(gateway, origin):
    def use(host, token):
        return gateway.request("GET", origin.url(host), {"Authorization": f"Bearer {token}"})

    return use


GZIPPED = {"content-type": "application/json", "content-encoding": "gzip"}
ISSUES = {
    "json": lambda token: json_reply({"access_token": token}),
    "nested": lambda token: json_reply({"data": {"login": {"accessToken": token}}}),
    "any field": lambda token: json_reply({"result": token}),
    "gzip": lambda token: Reply(gzip.compress(b'{"jwt": "%s"}' % token.encode()), 200, GZIPPED),
    "text": lambda token: Reply(token, headers={"content-type": "text/plain"}),
    "untyped": lambda token: Reply(token),
    "cookie": lambda token: Reply(headers={"set-cookie": f"session={token}; Secure"}),
    "header": lambda token: Reply(headers={"authorization": f"Bearer {token}"}),
    "fragment": lambda token: Reply(status=302, headers={"location": f"/cb#id_token={token}"}),
}


@pytest.mark.parametrize("way", ISSUES)
def test_a_login_hosts_token_goes_only_where_tokens_from_says(gateway, origin, ask, use, way):
    ask("login.test", ISSUES[way](token := new_jwt()))
    refused = use("other.test", token)
    assert refused.refusal == "leak"
    assert "leaks: {tokens_from: [login.test]}" in refused.text
    assert origin.received_nothing()
    for host in ("api.test", "login.test"):
        assert use(host, token).status == 200
        assert origin.requests[-1].header("authorization") == f"Bearer {token}"
        assert gateway.records("request")[-1]["findings"] == []
    assert token not in gateway.log


@pytest.mark.parametrize("token", [new_jwt(), secrets.token_hex(20)], ids=["jwt", "opaque"])
def test_tokens_from_also_opens_a_host_with_a_credential_of_its_own(origin, ask, use, token):
    ask("login.test", ISSUES["json"](token))
    refused = use("shop.test", token)
    assert refused.refusal == "foreign-credential"
    assert "tokens_from: [login.test]" in refused.text
    assert origin.received_nothing()
    assert use("bound.test", token).status == 200


def test_tokens_from_lets_out_no_token_of_another_origin(origin, ask, use):
    ask("other.test", ISSUES["json"](token := new_jwt()))
    assert use("api.test", token).refusal == use("api.test", new_jwt()).refusal == "leak"
    assert origin.received_nothing()


@pytest.mark.parametrize("token", [secrets.token_hex(15).upper(), new_jwt()], ids=["opaque", "jwt"])
def test_a_redirect_with_a_token_is_followed_to_the_services_archive_host(gateway, origin, token):
    url = origin.url("archive.test", f"/acme/shop/tar.gz/main?token={token}")
    assert gateway.request("GET", url).refusal == "foreign-credential"
    assert origin.received_nothing()
    origin.routes["/tarball"] = lambda _: Reply(status=302, headers={"location": url})
    login = f"Authorization: Bearer {gateway.dummy('FORGE')}"
    run = gateway.curl("-fL", "-H", login, origin.url("forge.test", "/tarball"))
    assert (run.stdout, origin.requests[-1].query) == ("ok", {"token": token})


def test_a_strangers_redirect_vouches_for_no_token(gateway, origin, ask):
    url = origin.url("archive.test", f"/file?token={secrets.token_hex(15)}")
    ask("other.test", Reply(status=302, headers={"location": url}), "GET")
    assert gateway.request("GET", url).refusal == "foreign-credential"
    assert origin.received_nothing()


@pytest.mark.parametrize("host", ["forge.test", "uploads.test"])
@pytest.mark.parametrize("query", ["token={}", "X-Amz-Credential=AB{}&X-Amz-Signature={}"])
def test_an_upload_url_that_the_host_gave_takes_the_upload(gateway, origin, ask, host, query):
    query = query.replace("{}", secrets.token_hex(16))
    url = origin.url(host, f"/assets/a%20b?{query}")
    assert gateway.request("PUT", url, body="built").refusal == "foreign-credential"
    assert origin.received_nothing()
    ask("forge.test", json_reply({"release": {"upload_url": url}}))
    elsewhere = gateway.request("PUT", origin.url(host, f"/gists?{query}"), body="built")
    assert elsewhere.refusal == "foreign-credential"
    assert gateway.request("PUT", url, body="built").status == 200
    assert [request.body for request in origin.requests] == [b"built"]


@pytest.mark.parametrize(
    "answer",
    [
        lambda url: json_reply({"partUrls": {"1": url}}),
        lambda url: json_reply({"upload": {"destination": url}}),
        lambda url: json_reply({"dist": {"tarball": url}}),
        lambda url: Reply(headers={"x-upload-url": url}),
        lambda url: Reply(headers={"azure-asyncoperation": url}),
    ],
)
def test_a_url_is_given_under_many_names(gateway, origin, ask, answer):
    url = origin.url("uploads.test", f"/assets?token={secrets.token_hex(16)}")
    ask("forge.test", answer(url))
    assert gateway.request("PUT", url, body="built").status == 200


def test_a_url_in_text_that_the_host_only_stores_vouches_for_nothing(gateway, origin, ask):
    url = origin.url("uploads.test", f"/assets?token={secrets.token_hex(16)}")
    ask("forge.test", json_reply({"body": url}), "GET")
    assert gateway.request("PUT", url, body="built").refusal == "foreign-credential"
    assert origin.received_nothing()


def streamed(thought):
    parts = (thought[at : at + 7] for at in range(0, len(thought), 7))
    deltas = ({"type": "thinking_delta", "thinking": part} for part in parts)
    events = ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
    lines = (f"event: content_block_delta\ndata: {json.dumps(event)}\n\n" for event in events)
    return Reply(map(str.encode, lines), headers={"content-type": "text/event-stream"})


def as_an_array(thought):
    parts = ({"text": thought[at : at + 7]} for at in range(0, len(thought), 7))
    return json_reply([{"candidates": [{"content": {"parts": [part]}}]} for part in parts])


@pytest.mark.parametrize(
    "answer", [streamed, as_an_array, lambda text: json_reply([{"thinking": text}])]
)
@pytest.mark.parametrize("make", [lambda seed: checksummed("ghp_", seed), private_key])
def test_a_signed_thinking_block_goes_back_unchanged(gateway, origin, ask, answer, make):
    invented, pasted = make(secrets.token_hex()), make(secrets.token_hex())
    block = {"type": "thinking", "thinking": f"Say:\n{invented}, then.", "signature": "c2ln"}
    ask("model.test", answer(block["thinking"]))
    history = json.dumps([block, {"type": "text", "text": pasted}])
    for _ in range(2):
        headers = {"Content-Type": "application/json"}
        gateway.request("POST", origin.url("model.test"), headers, history)
        thinking, text = json.loads(origin.requests[-1].body)
        assert thinking == block
        assert "[REDACTED]" in text["text"]
    origin.forget()
    assert gateway.request("POST", origin.url("other.test"), body=invented).refusal == "leak"
    assert origin.received_nothing()
