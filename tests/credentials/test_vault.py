import base64
import json
from pathlib import Path
from urllib.parse import parse_qs, quote

import pytest

from egress.credentials.secret import Secret
from egress.credentials.vault import MOST_VERSIONS, Vault
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.normalise import request_for
from egress.policyfile.load import policy_from

REAL = b'real+value/with "odd"&characters=1'
DUMMY = b"dummy+0123456789/abcdefghijklmnopq"
ESCAPED = quote(DUMMY, safe="").encode()
FORM, JSON = b"application/x-www-form-urlencoded", b"application/json; charset=utf-8"


def vault(*places, real=REAL, dummy=DUMMY, hosts=("api.test",)):
    entry = {"hosts": list(hosts)} | ({"in": list(places)} if places else {})
    policy = policy_from({"credentials": {"KEY": entry}}, Path())
    return Vault(policy.credentials, {"KEY": Secret(real)}, {"KEY": dummy.decode()})


def request(name=b"Accept", value=b"*/*", url="https://api.test/"):
    return request_for("POST", url, ((name, value),))


def basic(login):
    return b"Basic " + base64.b64encode(login)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (b"Authorization", lambda key: b"Bearer " + key),
        (b"authorization", lambda key: b"Token token=" + key + b", v=2"),
        (b"Authorization", lambda key: basic(b"git:" + key)),
        (b"Authorization", lambda key: basic(key + b":")),
        (b"Authorization", lambda key: basic(key + b":x-oauth-basic")),
        (b"X-Api-Key", bytes),
        (b"Api-Key", bytes),
        (b"X-Goog-Api-Key", bytes),
        (b"PRIVATE-TOKEN", bytes),
    ],
)
def test_a_dummy_is_swapped_in_the_default_headers_and_blanked_there_for_the_scanner(name, form):
    swapped = vault().swap(request(name, form(DUMMY)), b"")
    assert (swapped.request, swapped.names) == (request(name, form(REAL)), ("KEY",))
    blanked, _ = vault().blank(request(name, form(DUMMY)), b"")
    assert blanked == request(name, form(b"*" * len(DUMMY)))


def test_a_login_is_swapped_whole_in_basic():
    swapped = vault(real=b"alice:wonderland", dummy=b"qwert:asdfghjklz").swap(
        request(b"Authorization", basic(b"qwert:asdfghjklz")), b""
    )
    assert header(swapped.request.headers, b"authorization") == basic(b"alice:wonderland")


@pytest.mark.parametrize(
    "sent",
    [
        request(b"User-Agent", DUMMY),
        request(url=f"https://api.test/?key={ESCAPED.decode()}"),
        request(b"X-Api-Key", DUMMY, "http://api.test/"),
        request(b"X-Api-Key", DUMMY, "https://other.test/"),
        request(b"X-Api-Key", DUMMY, "https://sub.api.test/"),
        request(b"X-Api-Key", b"%" + DUMMY),
        request(b"Authorization", b"Basic " + DUMMY),
        request(b"Authorization", b"Basic ???"),
        request(b"Authorization", basic(b"git:x" + DUMMY)),
    ],
)
def test_anywhere_else_it_is_neither_swapped_nor_hidden_from_the_scanner(sent):
    assert vault().swap(sent, DUMMY) == (sent, DUMMY, ())
    assert vault().blank(sent, DUMMY) == (sent, DUMMY)


def test_a_binding_narrowed_by_path_holds_under_every_reading():
    narrow = vault(hosts=[{"host": "api.test", "paths": ["/v1/**"]}])
    assert narrow.bound(request(url="https://api.test/v1/a"))
    assert not narrow.bound(request(url="https://api.test/v1/%2e%2e/gists"))


def test_named_places_take_the_place_of_the_defaults():
    named = vault("header:X-Shop-Key")
    assert named.swap(request(b"x-shop-key", DUMMY), b"").names == ("KEY",)
    assert named.swap(request(b"X-Api-Key", DUMMY), b"").names == ()


def test_a_named_query_parameter_is_swapped_and_escaped():
    sent = request(url=f"https://api.test/?a=%7e&key={ESCAPED.decode()}&note={ESCAPED.decode()}")
    query = vault("query:key").swap(sent, b"").request.query
    assert query.startswith("a=%7e&")
    assert parse_qs(query) == {"a": ["~"], "key": [REAL.decode()], "note": [DUMMY.decode()]}
    assert len(vault("query:key").blank(sent, b"")[0].query) == len(sent.query)


def test_a_named_form_field_is_swapped_and_the_length_follows():
    body = b"grant=x&client_secret=" + ESCAPED
    headers = ((b"Content-Type", FORM), (b"Content-Length", b"%d" % len(body)))
    swapped = vault("field:client_secret").swap(
        request_for("POST", "https://api.test/", headers), body
    )
    assert parse_qs(swapped.body) == {b"grant": [b"x"], b"client_secret": [REAL]}
    assert int(header(swapped.request.headers, b"content-length")) == len(swapped.body)


@pytest.mark.parametrize("content_type", [JSON, b"application/vnd.api+json", FORM])
@pytest.mark.parametrize("spelled", [DUMMY, DUMMY.replace(b"/", b"\\/").replace(b"+", b"\\u002B")])
def test_only_the_top_level_json_field_is_swapped_and_no_other_byte_moves(content_type, spelled):
    form = b'{"inner": {"key": "%s"},\n "n": 1.10, "key" : %s, "note": "%s"}'
    body = form % (DUMMY, b'"%s"' % spelled, DUMMY)
    sent = request(b"Content-Type", content_type)
    real = json.dumps(REAL.decode()).encode()
    assert vault("field:key").swap(sent, body).body == form % (DUMMY, real, DUMMY)
    blank = b'"%s"' % (b"*" * len(spelled))
    assert vault("field:key").blank(sent, body)[1] == form % (DUMMY, blank, DUMMY)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        (JSON, b'[{"key": "%s"}]' % DUMMY),
        (JSON, b'{"key": "see \\"%s"}' % DUMMY),
        (JSON, b'{"key": "%s"' % DUMMY),
        (JSON, b'{"\xff": "%s"}' % DUMMY),
        (JSON, b'{"key": "%s", "a": %s}' % (DUMMY, b"[" * 100_000)),
        (FORM, b'{"gist": "&key=%s&"}' % ESCAPED),
        (FORM, b"key=%%%s" % ESCAPED),
        (b"text/plain", b"key=%s" % ESCAPED),
    ],
    ids=range(8),
)
def test_text_that_only_looks_like_the_field_is_left_alone(content_type, body):
    assert vault("field:key").swap(request(b"Content-Type", content_type), body).body == body


def test_a_secret_of_several_lines_cannot_add_a_header():
    with pytest.raises(Refused, match="KEY has more than one line") as refused:
        vault(real=b"first\r\nX-More: second").swap(request(b"X-Api-Key", DUMMY), b"")
    assert "first" not in str(refused.value)


def test_the_newest_secret_is_sent_and_a_bounded_number_of_old_ones_are_remembered():
    refreshed = vault()
    for number in range(200):
        refreshed.refresh("KEY", Secret(b"version-%d" % number))
    swapped = refreshed.swap(request(b"X-Api-Key", DUMMY), b"")
    assert swapped.request == request(b"X-Api-Key", b"version-199")
    assert len(refreshed.secrets()) == MOST_VERSIONS


@pytest.mark.parametrize(
    ("start", "encoding", "swapped"),
    [
        (b"a[0]=1", b"identity", True),
        (b"a=1", b"deflate", False),
        (b'\xef\xbb\xbf{"text": "', b"identity", False),
        (b"<text>", b"identity", False),
    ],
)
def test_a_field_is_not_swapped_in_what_is_only_labelled_a_form(start, encoding, swapped):
    headers = ((b"Content-Type", FORM), (b"Content-Encoding", encoding))
    sent = request_for("POST", "https://api.test/", headers), start + b"&key=" + ESCAPED + b"&"
    with_field = vault("field:key")
    assert bool(with_field.swap(*sent).names) == (with_field.blank(*sent) != sent) == swapped
