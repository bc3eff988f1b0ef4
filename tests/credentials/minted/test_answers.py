import json
import random
import secrets
import string
from urllib.parse import parse_qsl, urlencode

import pytest

from egress.credentials.minted.answers import (
    MOST_IN_AN_ANSWER,
    MOST_TOKEN_BYTES,
    Answer,
    Found,
    Unreadable,
)
from egress.credentials.minted.jwts import dummy_for
from egress.credentials.secret import Secret
from egress.leaks.tokens import holds_secret
from tests.support.login_server import claims_of, jwt


def read(text):
    return Answer(200, (), text.encode(), (), holds_secret)


def swapped(text):
    answer = read(text)
    return answer.with_dummies({each: each.swapcase() for each in answer.tokens}).decode()


@pytest.mark.parametrize(
    "form",
    [
        '\ufeff { "accessToken" :\n"%s", "expires_in": 1e3, "name": "é" }',
        '{"ok": true, "authed_user": {"access_token": "%s"}}',
        '{"access_token": {"value": "%s", "label": "a label for people"}}',
        '{"access_token": "%s", "access_token": ""}',
        '{"other": [{"refresh_token": ["%s"]}]}',
        "scope=a+b&oauth_token=%s\n",
    ],
)
def test_only_the_tokens_bytes_change(form):
    token = "Ab" + secrets.token_hex(16)
    assert swapped(form % token) == form % token.swapcase()


def test_a_token_is_replaced_wherever_else_the_answer_has_it():
    token = "Ab/" + secrets.token_hex(16)
    text = json.dumps({"token": token, "url": f"wss://a.test/{token}"}).replace("/", "\\/")
    assert json.loads(swapped(text))["url"] == f"wss://a.test/{token.swapcase()}"


def test_a_known_format_is_kept_under_any_name_but_the_steps_of_a_sign_in_are_not():
    key, step = jwt(sub="ada"), jwt(sub="half way")
    fields = {"session": key, "device_code": step, "mfa_token": step, "token_type": "Bearer"}
    assert read(json.dumps(fields)).tokens == {key: Found("session")}


@pytest.mark.parametrize(
    "document",
    [
        {"access_token": 10**20},
        {"access_token": "two\nlines"},
        {"access_token": "x" * (MOST_TOKEN_BYTES + 1)},
        {"access_token": [f"token-{n}" for n in range(MOST_IN_AN_ANSWER + 1)]},
        "a token by itself",
        ["a token by itself"],
    ],
    ids=["number", "lines", "long", "many", "text", "list"],
)
def test_what_cannot_have_a_dummy_is_unreadable(document):
    with pytest.raises(Unreadable):
        read(json.dumps(document))


@pytest.mark.parametrize(
    "text",
    ["c2VjcmV0IHRva2VuIGhlcmU=", '{"a":' * 20_000 + "1" + "}" * 20_000],
    ids=["base64", "deep"],
)
def test_neither_is_what_only_looks_like_a_form_or_an_object(text):
    with pytest.raises(Unreadable):
        read(text)


def test_any_answer_reads_the_same_but_for_its_tokens():
    chance = random.Random(13)
    letters = string.ascii_letters + string.digits + string.punctuation + " "
    for _ in range(300):
        names = chance.sample(["access_token", "id_token", "refreshToken", "scope", "user"], 3)
        fields = {name: "".join(chance.choices(letters, k=chance.randint(8, 60))) for name in names}
        expected = {n: v.swapcase() if "oken" in n else v for n, v in fields.items()}
        assert json.loads(swapped(json.dumps(fields, indent=chance.choice([None, 1])))) == expected
        assert dict(parse_qsl(swapped(urlencode(fields)))) == expected


def test_a_jwts_dummy_keeps_its_claims_but_none_that_opens_anything():
    hidden = {name: secrets.token_hex(16) for name in ("jti", "upstream_token")}
    shown = {"sub": "ada@example.com", "exp": 1900000000, "plan": {"type": "plus"}}
    real = jwt(**hidden, **shown)
    dummy = dummy_for(Secret(real.encode()))
    claims = claims_of(dummy)
    assert (len(dummy), {name: claims[name] for name in shown}) == (len(real), shown)
    assert all(claims[name] != value for name, value in hidden.items())
    assert real[-30:] not in dummy


def test_an_unsigned_jwt_loses_its_claims():
    real = jwt(sub="ada@example.com", scope="all of it").rpartition(".")[0] + "."
    assert "sub" not in claims_of(dummy_for(Secret(real.encode())))
