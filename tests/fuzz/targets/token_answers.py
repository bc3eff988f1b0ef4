"""A token server's answer gives a value fit for a header, or an error that is safe to print."""

import base64
import json
import re

from egress.credentials.secret import Secret
from egress.launch.kinds.oauth import lifetime_of
from egress.launch.kinds.tokens.answers import MAX_LIFETIME_SECONDS, Answer

SECRET = b"Zq7" + b"w9Kx" * 5 + b"+/e"
WORDS = [
    SECRET,
    SECRET[2:14],
    b"\\u001b",
    b"\\ud800",
    b"\\r\\n",
    b"1e999",
    b"NaN",
    b"null",
    b"[",
    b"-",
]


def seeds():
    claims = base64.urlsafe_b64encode(b'{"exp": 4102444800}').decode()
    answers = [
        {"access_token": "abc", "expires_in": 60, "refresh_token": "def"},
        {"access_token": f"e30.{claims}.abc", "expires_in": "0"},
        {"access_token": "abc", "expires_at": "2100-01-01T00:00:00Z"},
        {"error": "odd_code", "error_description": f"{SECRET.decode()} is wrong"},
    ]
    dates = (b"Fri, 01 Jan 2021 00:00:00 GMT", b"120")
    return [date + b"\n" + json.dumps(answer).encode() for answer in answers for date in dates]


def check(data):
    header, _, body = data.partition(b"\n")
    answer = Answer(400, dict.fromkeys(("date", "retry-after"), header.decode("latin-1")), body)
    lifetimes = [answer.seconds_until("expires_at")]
    if token := answer.token("access_token"):
        assert re.fullmatch(rb"[!-~]+", token.reveal())
        lifetimes.append(lifetime_of(token, answer))
    assert all(each is None or 0 < each <= MAX_LIFETIME_SECONDS for each in lifetimes)
    error = answer.refusal([Secret(SECRET)])
    assert re.fullmatch(r"[ -~]{,700}", str(error))
    assert not any(SECRET[at : at + 8].decode() in str(error) for at in range(len(SECRET) - 7))
    assert 0 <= error.retry_after <= 300
