"""A workload signs in through `egress proxy`, and never holds a token."""

import gzip
import json
import secrets
from base64 import b64encode
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pytest
import yaml

from egress.credentials.minted.answers import MOST_ANSWER_BYTES
from tests.support.cli import egress
from tests.support.login_server import LoginServer, claims_of, fields_of, jwt
from tests.support.routes import COMPRESSORS, Reply, json_reply

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
HOSTS = ["login.test", "api.test", "other.test", "one.test"]


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    def minted(login, api):
        by = [shared_origin.url(login, path) for path in ("/oauth/token", "/oauth/revoke")]
        return {"kind": "minted", "by": by, "hosts": [api], "tokens": ["ticket"]}

    allow = [shared_origin.url(host) for host in HOSTS]
    allow.append(shared_origin.url("login.test", scheme="http"))
    bindings = {"LOGIN": minted("login.test", "api.test"), "ONE": minted("one.test", "one.test")}
    return shared_proxy({"allow": allow, "credentials": bindings}, hosts=HOSTS)


class Client:
    def __init__(self, gateway, origin):
        self.gateway, self.origin, self.server = gateway, origin, LoginServer()
        self._default = origin.routes["*"]
        origin.routes |= {"/oauth/token": self.server.token, "/me": self.server.me}

    def post(self, path="/oauth/token", host="login.test", headers=FORM, scheme="https", **fields):
        fields = fields or {"grant_type": "authorization_code", "code": secrets.token_urlsafe(32)}
        body = json.dumps(fields) if headers == JSON else urlencode(fields)
        return self.gateway.request("POST", self.origin.url(host, path, scheme), headers, body)

    def refresh(self, token, **options):
        return self.post(grant_type="refresh_token", refresh_token=token, **options)

    def get(self, token, path="/me", host="api.test"):
        headers = {"Authorization": f"Bearer {token}"}
        return self.gateway.request("GET", self.origin.url(host, path), headers)

    def answered(self, reply, **options):
        self.origin.routes["/oauth/token"] = lambda _: reply
        return self.post(**options)

    def holds_none(self, *texts):
        assert self.server.real
        return not any(real in str(text) for real in self.server.real for text in texts)


@pytest.fixture
def client(gateway, origin):
    routes = dict(origin.routes)
    yield Client(gateway, origin)
    origin.routes = routes


def new_token():
    return "t0" + secrets.token_urlsafe(30)


def test_the_workload_gets_dummies_of_the_same_shape_and_they_work(client):
    answer = client.post(code=secrets.token_urlsafe(32), code_verifier=secrets.token_urlsafe(64))
    given, (real,) = answer.json(), client.server.issued
    assert client.holds_none(answer.body)
    assert [len(given[name]) for name in real] == [len(token) for token in real.values()]
    assert claims_of(given["id_token"]) == claims_of(real["id_token"])
    assert (given["token_type"], given["expires_in"]) == ("Bearer", 3600)
    record = client.gateway.records("response")[-1]
    assert record["kept"] == [f"LOGIN:{name}" for name in real]
    assert client.get(given["access_token"]).json() == {"token": 1}
    signing_in, using = client.gateway.records("request")[-2:]
    assert (signing_in["findings"], using["findings"], using["credentials"]) == ([], [], ["LOGIN"])
    for view in (["log"], ["export", "--format", "csv"], ["export", "--format", "ocsf"]):
        assert "LOGIN:access_token" in egress(*view, client.gateway.folder).stdout


@pytest.mark.parametrize("headers", [FORM, JSON], ids=["form", "json"])
def test_each_of_two_sign_ins_rotates_its_own_tokens(client, headers):
    ada, bob = client.post().json(), client.post().json()
    assert "further sign-in" in client.gateway.records("response")[-1]["notice"]
    renewed = client.refresh(ada["refresh_token"], headers=headers).json()
    assert "notice" not in client.gateway.records("response")[-1]
    numbers = [client.get(each["access_token"]).json()["token"] for each in (ada, bob, renewed)]
    assert numbers == [1, 2, 3]
    spent = client.refresh(ada["refresh_token"], headers=headers)
    assert spent.json() == {"error": "invalid_grant", "error_description": ada["refresh_token"]}
    for each in (renewed, bob):
        assert client.refresh(each["refresh_token"], headers=headers).status == 200


@pytest.mark.parametrize(
    ("query", "login", "body"),
    [
        ("?refresh_token=%s", "", ""),
        ("", "refresh_token", ""),
        ("", "access_token", "refresh_token=%s"),
        ("", "", '{"refresh_token": "%s"}'),
    ],
    ids=["query", "header", "beside the old token", "no content type"],
)
def test_a_refresh_works_in_each_usual_form(client, origin, query, login, body):
    def parts(tokens):
        headers = {"Authorization": f"Bearer {tokens[login]}"} if login else {}
        return (
            query.replace("%s", tokens["refresh_token"]),
            headers,
            body.replace("%s", tokens["refresh_token"]),
        )

    client.server.new_tokens = lambda: {"access_token": new_token(), "refresh_token": new_token()}
    query_sent, *rest = parts(client.post().json())
    origin.routes["/oauth/token"] = lambda _: json_reply({"access_token": new_token()})
    for path, refusal in (("/echo", "leak"), ("/oauth/token", None)):
        url = origin.url("login.test", path + query_sent)
        assert client.gateway.request("POST", url, *rest).refusal == refusal
    got, (real,) = origin.requests[-1], client.server.issued
    real_query, real_headers, real_body = parts(real)
    assert (got.target, got.body.decode()) == (f"/oauth/token{real_query}", real_body)
    assert got.header("authorization") == real_headers.get("Authorization")
    assert "notice" not in client.gateway.records("response")[-1]
    assert client.holds_none(client.gateway.log)


def test_a_word_that_stands_for_no_token_is_not_scrubbed_from_the_api(client, origin):
    cookie = {"set-cookie": "id_token=undefined"}
    body = f"access_token={new_token()}&refresh_token=null&has_token=true"
    given = dict(parse_qsl(client.answered(Reply(body, headers=cookie)).text))
    assert (given["refresh_token"], given["has_token"]) == ("null", "true")
    origin.routes["/me"] = lambda _: json_reply([None, True])
    assert client.get(given["access_token"]).json() == [None, True]


def test_a_dummy_anywhere_but_in_its_place_is_a_leak(client, origin):
    given = client.post().json()
    access, refresh = given["access_token"], given["refresh_token"]
    origin.forget()
    answers = [
        client.get(access, host="other.test"),
        client.get(given["id_token"], host="other.test"),
        client.get(access, host="one.test"),
        client.get(refresh),
        client.get(refresh, "/oauth/token", "login.test"),
        client.refresh(refresh, host="api.test"),
        client.refresh(refresh, host="one.test"),
        client.refresh(refresh, path="/echo"),
        client.refresh(refresh, path="/oauth/token/../../echo"),
        client.refresh(refresh, scheme="http"),
        client.post(scope=refresh),
    ]
    assert [each.refusal for each in answers] == ["leak"] * len(answers)
    assert "the dummy of LOGIN" in answers[0].text
    assert origin.received_nothing()
    assert client.refresh(refresh).status == 200


def test_a_real_token_is_scrubbed_from_any_response_and_masked_in_the_log(client, origin):
    given = client.post().json()
    origin.routes["/stored"] = lambda _: Reply(" ".join(client.server.real))
    echo = client.get(given["access_token"], "/echo?encoding=gzip")
    stored = client.gateway.request("GET", origin.url("other.test", "/stored"))
    assert given["access_token"] in echo.text
    assert client.holds_none(echo.body, echo.headers, stored.body)
    origin.forget()
    for real in client.server.real:
        assert client.gateway.request("GET", origin.url("other.test", f"/{real}")).refusal == "leak"
    assert origin.received_nothing()
    assert client.holds_none(
        *(p.read_bytes() for p in client.gateway.folder.iterdir() if p.is_file())
    )


def test_a_stream_that_began_before_the_first_sign_in_is_scrubbed_too(proxy, make_origin):
    origin = make_origin()
    binding = {"kind": "minted", "by": origin.url("login.test", "/oauth/token")}
    policy = {"allow": [origin.url("login.test")], "credentials": {"LOGIN": binding}}
    client = Client(proxy(policy, hosts=HOSTS), origin)

    def lines():
        yield b"begun\n"
        origin.wait_for_release()
        yield client.server.real[0].encode()

    origin.routes["/live"] = lambda _: Reply(lines())
    with client.gateway.stream("GET", origin.url("login.test", "/live")) as live:
        assert live.readline() == b"begun\n"
        dummy = client.post().json()["access_token"]
        origin.release()
        assert live.read().decode() == dummy


@pytest.mark.parametrize("coding", COMPRESSORS)
def test_a_compressed_form_is_read(client, coding):
    token = new_token() + "+/="
    body = COMPRESSORS[coding](urlencode({"scope": "a b", "ticket": token}).encode())
    answer = client.answered(Reply(body, headers={"content-encoding": coding, "etag": '"x"'}))
    given = dict(parse_qsl(answer.text))
    assert (given["scope"], answer.headers["content-encoding"]) == ("a b", None)
    assert given["ticket"] != token
    client.get(given["ticket"])
    assert client.origin.requests[-1].header("authorization") == f"Bearer {token}"


def test_a_token_in_a_header_or_a_redirect_is_kept_too(client):
    first, second = f"1//{new_token()}", new_token()
    headers = {
        "location": f"app:/done#access_token={quote(first, safe='')}",
        "x-auth-token": second,
    }
    answer = client.answered(Reply(status=302, headers=headers))
    assert answer.status == 302
    given = unquote(answer.headers["location"].partition("=")[2]), answer.headers["x-auth-token"]
    for dummy, real in zip(given, (first, second), strict=True):
        assert real[-20:] not in dummy
        client.get(dummy)
        assert client.origin.requests[-1].header("authorization") == f"Bearer {real}"


def test_a_token_that_was_set_as_a_cookie_goes_back_to_its_issuer_alone(client, origin):
    cookie = f"refresh_token={new_token()}"
    answer = client.answered(Reply("{}", headers={"set-cookie": f"{cookie}; HttpOnly"}))
    dummy = {"Cookie": answer.headers["set-cookie"].partition(";")[0]}
    assert dummy != {"Cookie": cookie}
    assert client.post("/page", headers=dummy).status == 200
    assert origin.requests[-1].header("cookie") == cookie
    assert client.post("/page", "api.test", dummy).refusal == "leak"


UNREADABLE = {
    "xml": lambda t: Reply(f"<OAuth><access_token>{t}</access_token></OAuth>"),
    "bare": Reply,
    "script": lambda t: Reply(f'f({{"access_token": "{t}"}})'),
    "cut short": lambda t: Reply(f'{{"access_token": "{t}"'),
    "utf-16": lambda t: Reply(json.dumps({"access_token": t}).encode("utf-16")),
    "unlabelled": lambda t: Reply(gzip.compress(json.dumps({"access_token": t}).encode())),
    "unknown coding": lambda t: Reply(t, 400, {"content-encoding": "compress"}),
    "in an error": lambda t: Reply(f"<p>access_token={t}</p>", 500),
    "in a text": lambda t: json_reply({"body": json.dumps({"access_token": t})}),
    "part": lambda t: Reply(t[:6], 206),
    "long": lambda t: json_reply({"access_token": t, "pad": " " * MOST_ANSWER_BYTES}),
    "redirect": lambda _: Reply(status=303, headers={"location": "/v2/token"}),
    "ask again": lambda t: Reply(status=307, headers={"location": "/v2", "x-auth-token": t}),
}


@pytest.mark.parametrize("reply", UNREADABLE.values(), ids=UNREADABLE)
def test_an_answer_that_cannot_be_read_is_withheld(client, reply):
    answer = client.answered(reply(token := new_token()))
    assert (answer.status, answer.refusal) == (403, "uninspectable")
    assert token not in answer.text + client.gateway.log


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, b'{ "error" : "authorization_pending" }'),
        (200, b"error=slow_down&interval=10"),
        (502, b"<h1>Bad gateway</h1>"),
        (401, b"refresh_token: invalid_or_expired_grant"),
        (200, b""),
        (200, b"OK"),
    ],
)
def test_an_answer_with_no_token_arrives_as_it_was_sent(client, status, body):
    packed = gzip.compress(body)
    answer = client.answered(Reply(packed, status, {"content-encoding": "gzip"}))
    assert (answer.status, answer.body) == (status, packed)


@pytest.mark.parametrize(
    "path",
    [
        *("/oauth/token/", "/OAuth/Token", "//oauth//token", "/oauth/%74oken", "/oauth/token;x"),
        *("/a/../oauth/token", "/oauth/token.json", "/oauth/token/more", "/oauth/token?a=b"),
    ],
)
def test_no_spelling_of_the_path_gets_a_token_through(client, origin, path):
    origin.routes["*"] = client.server.token
    answer = client.post(path)
    assert (answer.status, client.holds_none(answer.body)) == (200, True)


def test_nor_does_another_method_protocol_or_a_range(client, origin):
    origin.routes["*"] = client.server.token
    answers = [
        client.post(scheme="http"),
        client.post("/x", headers=FORM | {"X-Original-URL": "/oauth/token"}),
        client.gateway.request("GET", origin.url("login.test", "/oauth/token?code=1")),
        client.post(headers=FORM | {"Range": "bytes=20-30"}),
    ]
    assert [each.status for each in answers] == [200] * 4
    assert client.holds_none(*(each.body for each in answers))
    assert origin.requests[-1].header("range") is None
    assert not client.holds_none(client.post("/oauth/other").body)


def test_somebody_elses_token_is_foreign_at_the_api_and_at_the_login(client, origin):
    theirs = new_token()
    answers = [
        client.get(theirs),
        client.refresh(theirs),
        client.refresh(theirs, headers=JSON),
        client.post(f"/oauth/token?refresh_token={theirs}"),
    ]
    assert [each.refusal for each in answers] == ["foreign-credential"] * 4
    assert origin.received_nothing()
    assert theirs not in client.gateway.log


def test_a_sign_in_at_the_apis_own_host_raises_no_alarm(client):
    basic = {"Authorization": "Basic " + b64encode(b"cli:" + new_token().encode()).decode()}
    pending = client.post(host="one.test", headers=FORM | basic, device_code="unapproved")
    assert pending.json() == {"error": "authorization_pending"}
    given = client.post(host="one.test", headers=FORM | basic, code=jwt(sub="a code")).json()
    assert client.get(given["access_token"], host="one.test").status == 200
    assert [each["findings"] for each in client.gateway.records("request")[-3:]] == [[]] * 3


def test_a_token_is_revoked_and_exchanged_by_its_dummy(client, origin):
    given = client.post().json()
    (real,) = client.server.issued
    assert client.post("/oauth/revoke", token=given["refresh_token"]).text == "ok"
    assert fields_of(origin.requests[-1]) == {"token": real["refresh_token"]}
    assert client.holds_none(client.post(subject_token=given["id_token"]).body)
    assert fields_of(origin.requests[-1]) == {"subject_token": real["id_token"]}


def test_curl_signs_in_over_http2(client, origin):
    done = client.gateway.curl(
        "--compressed", "-d", "code=1", origin.url("login.test", "/oauth/token")
    )
    assert client.holds_none(done.stdout)
    assert client.get(json.loads(done.stdout)["access_token"]).status == 200


def test_learn_keeps_the_binding(client, origin):
    client.get(client.post().json()["access_token"])
    learnt = yaml.safe_load(egress("learn", client.gateway.folder).stdout)["credentials"]["LOGIN"]
    assert (learnt["kind"], learnt["tokens"], learnt["hosts"]) == (
        "minted",
        ["ticket"],
        ["api.test"],
    )
    assert learnt["by"][0] == origin.url("login.test", "/oauth/token")
