"""A login endpoint's answer is refused, or goes on with none of its tokens."""

from contextlib import suppress

from egress.credentials.minted.answers import Answer, Unreadable
from egress.credentials.minted.endpoints import fields_in
from egress.credentials.minted.jwts import dummy_for
from egress.credentials.secret import Secret
from tests.support.login_server import jwt

WORDS = [b"access_token", b'"refresh_token":', b"\\u0041", b"\\ud800", b"%41", b"eyJ", b"&", b"[{"]
_TOKEN = "Zq7" * 9


def seeds():
    signed = jwt(sub="ada", jti="0123456789").rpartition(".")[0] + "." + "Qx5" * 12
    return [
        f'{{"access_token": "{_TOKEN}", "user": {{"id_token": ["{signed}"]}}, "n": 1}}'.encode(),
        f"refresh_token={_TOKEN}%2B&scope=a+b".encode(),
        b'{"error": "authorization_pending"}',
    ]


def check(data):
    list(fields_in(data))
    with suppress(Unreadable):
        answer = Answer(200, (), data)
        dummies = {each: dummy_for(Secret(each.encode())) for each in answer.tokens}
        assert all(real != dummy for real, dummy in dummies.items())
        again = Answer(200, (), body := answer.with_dummies(dummies))
        assert again.tokens.keys().isdisjoint(answer.tokens)
        assert dummies or body == data
