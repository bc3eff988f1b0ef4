"""No bytes crash the scanner, or hide a token that follows them, whole or streamed."""

import functools
from contextlib import suppress

from egress.policy.decision import Refused
from tests.fuzz.inputs import choose, pieces
from tests.leaks import matrix
from tests.leaks.samples import BLOCK, DUMMY, REDACT, TOKEN, make_inspector, post, request

WORDS = [
    *(
        b"%25",
        b"\\u",
        b"\\x",
        b"\\\\",
        b"&#",
        b"&amp;",
        b"=\r\n",
        b"==",
        b"eyJ",
        b"\0",
        b"\xff\xfe",
    ),
    *(b"\x1f\x8b\x08", b"PK\3\4", b"\x78\x9c", b"(\xb5/\xfd", b"BZh9", b"Basic ", b"://a:b@"),
]
CONTENT_TYPES = (b"text/plain", b"application/json", b"application/x-www-form-urlencoded")


def seeds():
    texts = (b"a harmless note", DUMMY)
    bodies = [encode(text)[:600] for encode in matrix.ENCODINGS.values() for text in texts]
    return [bytes([kind]) + body for kind in (0, 1, 2) for body in bodies]


@functools.cache
def inspector():
    return make_inspector()


def check(data):
    kind, body = choose((whole, streamed, in_the_head), data)
    kind(body)


def whole(body):
    headers = {b"Content-Type": CONTENT_TYPES[len(body) % 3]}
    inspection = post(inspector(), body + b" " + TOKEN + b" ", REDACT, headers=headers)
    assert inspection.refusal or TOKEN not in inspection.body


def streamed(body):
    scan, left = inspector().stream(request(), BLOCK), b""
    with suppress(Refused):
        for piece in pieces(body + b" " + TOKEN + b" "):
            left += scan.feed(piece)
        scan.finish()
        raise AssertionError("the stream was not refused")
    assert TOKEN not in left


def in_the_head(body):
    text = f"{body.decode('latin-1')} {TOKEN.decode()}"
    headers = {b"Authorization": body, b"Cookie": body}
    assert post(inspector(), b"", path="/", query=text, headers=headers).refusal
    assert TOKEN.decode() not in inspector().mask(text)
    inspector().inspect_text(body, "dns")
    issued = ((b"Set-Cookie", body), (b"Content-Type", b"application/json"))
    transcript = inspector().listen(request(host="issuer.test"), issued)
    transcript.add(body)
    transcript.end()
