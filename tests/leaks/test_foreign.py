import base64
import json
import random

import pytest

from egress.leaks.inspector import Terms
from tests.leaks import ordinary
from tests.leaks.samples import (
    BLOCK,
    BOUND,
    DUMMY,
    REDACT,
    TOKEN,
    chars,
    kinds,
    make_inspector,
    post,
    request,
)

KEY = chars(32, seed="attacker").encode()
JWT = ordinary.signed_urls(random.Random(0))[3].partition("=")[2].encode()


def basic(login):
    return b"Basic " + base64.b64encode(login)


def logins(key):
    names = (b"X-Api-Key", b"api-key", b"Private-Token", b"X-Auth-Token", b"X-Shop")
    yield from ({"headers": {name: key}} for name in names)
    for value in (b"Bearer " + key, b"token " + key, key, basic(b"me:" + key), basic(key + b":")):
        yield {"headers": {b"Authorization": value}}
    yield {"headers": {b"Cookie": b"theme=dark; session=" + key}}
    yield {"headers": {b"Authorization": b"Bearer " + DUMMY, b"X-Api-Key": key}}
    yield {"headers": [(b"Authorization", b"Bearer " + each) for each in (DUMMY, key)]}
    yield {"headers": {b"Authorization": b"Bearer %s, Bearer %s" % (key, DUMMY)}}
    yield {"headers": {b"Authorization": basic(key + b":" + DUMMY)}}
    for name in ("key", "api_key", "apiKey", "access_token", "%74oken", "k"):
        yield {"query": f"page=2&{name}={key.decode()}"}
    yield {
        "headers": {b"Content-Type": b"application/json"},
        "body": b'{"client_secret":"%s"}' % key,
    }


def respond(inspector, asked, headers, body):
    transcript = inspector.listen(asked, (*headers, (b"Content-Type", b"application/json")))
    transcript.add(body)
    transcript.end()


def send(inspector, fields, terms=BLOCK, host=BOUND):
    return post(inspector, terms=terms, host=host, **{"body": b"", **fields})


@pytest.mark.parametrize("key", [KEY, TOKEN])
@pytest.mark.parametrize("terms", [BLOCK, REDACT])
def test_another_credential_on_a_bound_host_is_foreign(key, terms):
    inspector = make_inspector()
    for fields in logins(key):
        inspection = send(inspector, fields, terms)
        assert inspection.refusal.reason == "foreign-credential", fields
        assert kinds(inspection) == {"foreign"}
        assert key.decode() not in inspector.mask(fields.get("query", ""))


@pytest.mark.parametrize("key", [KEY, TOKEN])
def test_foreign_credentials_can_be_allowed(key):
    inspector = make_inspector()
    for fields in logins(key):
        assert send(inspector, fields, Terms("block", True)).findings == (), fields


def test_on_another_host_only_a_known_format_is_a_finding():
    inspector, host = make_inspector(), "other.example.com"
    assert send(inspector, {"headers": {b"X-Api-Key": KEY}}, host=host).findings == ()
    assert kinds(send(inspector, {"headers": {b"X-Api-Key": TOKEN}}, host=host)) == {"pattern"}


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": {b"Authorization": b"Bearer " + DUMMY}},
        {"headers": {b"Authorization": basic(b"x-access-token:" + DUMMY)}},
        {"headers": {b"Authorization": basic(DUMMY + b":x-oauth-basic")}},
        {"headers": {b"X-Shop": DUMMY, b"Idempotency-Key": KEY, b"Sec-WebSocket-Key": KEY}},
        {"headers": {b"Authorization": b"Bearer", b"Cookie": b"theme=dark"}},
        {"query": f"k={DUMMY.decode()}&page_token={KEY.decode()}&key=created_at"},
        {
            "headers": {b"Content-Type": b"application/json"},
            "body": b'{"client_secret":"%s"}' % DUMMY,
        },
    ],
)
def test_a_dummy_in_its_place_and_what_is_no_login_pass(fields):
    inspection = send(make_inspector(), fields)
    assert (inspection.findings, inspection.refusal) == ((), None)


@pytest.mark.parametrize(
    ("host", "fields"),
    [
        ("other.example.com", {"headers": {b"Authorization": b"Bearer " + DUMMY}}),
        ("other.example.com", {"headers": {b"Authorization": basic(b"git:" + DUMMY)}}),
        (BOUND, {"headers": {b"User-Agent": DUMMY}}),
        (BOUND, {"headers": {b"X-Api-Key": DUMMY}}),
        (BOUND, {"headers": {b"Authorization": b"Bearer " + DUMMY}, "body": DUMMY}),
        (BOUND, {"query": f"token={DUMMY.decode()}"}),
    ],
)
def test_a_dummy_anywhere_else_is_a_leak(host, fields):
    inspection = send(make_inspector(), fields, host=host)
    assert (inspection.refusal.reason, kinds(inspection)) == ("leak", {"dummy"})


@pytest.mark.parametrize("key", [KEY, JWT])
def test_what_a_host_issued_may_go_back_to_it(key):
    for headers, body in [
        (((b"Set-Cookie", b"session=%s; Secure" % key),), b""),
        ((), json.dumps({"data": {"access_token": key.decode()}}).encode()),
        ((), b"scope=repo&access_token=" + key),
        (((b"Location", b"/upload?token=" + key),), b""),
    ]:
        inspector = make_inspector()
        respond(inspector, request("elsewhere.example.com"), headers, body)
        assert send(inspector, {"headers": {b"Cookie": b"session=" + key}}).refusal
        respond(inspector, request(BOUND), headers, body)
        assert [each for each in logins(key) if send(inspector, each).refusal] == []


def test_a_cookie_for_a_domain_may_go_to_its_hosts():
    inspector, cookie = make_inspector(), {"headers": {b"Cookie": b"s=" + KEY}}
    issued = ((b"set-cookie", b"s=%s; Domain=example.com" % KEY),)
    respond(inspector, request("attacker.test"), issued, b"")
    assert send(inspector, cookie).refusal
    respond(inspector, request("login.example.com"), issued, b"")
    assert send(inspector, cookie).refusal is None


def test_text_that_a_host_only_stores_is_not_issued_and_a_dummy_never_is():
    inspector = make_inspector()
    body = json.dumps({"content": KEY.decode(), "token": DUMMY.decode()}).encode()
    respond(inspector, request(BOUND), (), body)
    assert send(inspector, {"headers": {b"X-Api-Key": KEY}}).refusal
    assert send(inspector, {"body": DUMMY}).refusal


def test_a_signed_url_that_takes_an_upload_is_foreign():
    query = ordinary.signed_urls(random.Random(0))[0].partition("?")[2]
    assert send(make_inspector(), {"query": query}).refusal.reason == "foreign-credential"


def test_a_binding_narrowed_by_path_still_guards_the_whole_host():
    inspector = make_inspector(paths=("/v1/**",))
    assert send(inspector, {"path": "/upload", "headers": {b"X-Api-Key": KEY}}).refusal


def test_an_issued_token_does_not_shield_a_foreign_one_beside_it():
    inspector = make_inspector()
    respond(inspector, request(BOUND), (), b'{"token": "%s"}' % JWT)
    assert send(inspector, {"query": f"x={JWT.decode()}&token={KEY.decode()}"}).refusal


def test_a_key_that_a_host_only_repeats_was_not_issued():
    body = b'{"metadata": {"token": "%s"}}' % KEY
    for fields in ({"body": body}, {"headers": {b"X-Note": KEY}}, {"query": f"q={KEY.decode()}"}):
        inspector = make_inspector()
        assert send(inspector, fields).refusal is None
        fields.pop("body", None)
        respond(inspector, request(BOUND, **fields), (), body)
        assert send(inspector, {"headers": {b"X-Api-Key": KEY}}).refusal
