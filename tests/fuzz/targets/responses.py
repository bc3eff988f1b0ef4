"""A response unpacks the same however it is cut up, and a real credential never comes back."""

import functools
import re

from egress.compression import CompressionError, Decompressor
from egress.credentials.scrubber import NARROWEST, is_wrapped
from tests.fuzz.inputs import choose, pieces
from tests.leaks.samples import BOUND, REAL, make_vault
from tests.support.routes import COMPRESSORS

WORDS = [REAL[:9], REAL[-9:], b"\0\0\0\0\x10", b"\x1f\x8b\x08", b"(\xb5/\xfd", b"\\u00", b"%5F"]
KINDS = (*COMPRESSORS, b"application/json", b"application/grpc")
MOST_UNPACKED = 4 * 2**20
SHORT_LINE = re.compile(rb"(?<![A-Za-z0-9+/]{%d})(?:(?<!\r)\n|\r|\\[rn])|\r(?!\n)" % NARROWEST)


def seeds():
    text = b'{"token": "' + REAL + b'"}\n'
    bodies = [*(pack(text * 3) for pack in COMPRESSORS.values()), text, bytes(4) + b"\3abc" + text]
    return [bytes([kind]) + body for kind, body in enumerate(bodies)]


@functools.cache
def scrubbing():
    return make_vault().scrubbing(BOUND)


def unpacked(encoding, parts):
    """None if it is broken, or too large to compare."""
    decompressor, content = Decompressor(encoding), bytearray()
    try:
        for part in parts:
            for piece in decompressor.feed(part):
                content += piece
                if len(content) > MOST_UNPACKED:
                    return None
        decompressor.finish()
    except CompressionError:
        return None
    return content


def check(data):
    kind, body = choose(KINDS, data)
    if kind in COMPRESSORS:
        assert unpacked(kind, [body]) == unpacked(kind, pieces(body))
        return
    scrubber = scrubbing().scrubber(kind)
    scrubbed = b"".join([*map(scrubber.feed, pieces(body)), scrubber.finish()])
    if kind == b"application/json":
        # A stream is not held at the end of a short line, or events would be late. A whole body
        # with wrapped text in it is searched across those too.
        if not (is_wrapped(body) and SHORT_LINE.search(body)):
            assert scrubbed == scrubbing().scrub(body)
        assert REAL not in scrubbed
    else:
        assert len(scrubbed) == len(body)
