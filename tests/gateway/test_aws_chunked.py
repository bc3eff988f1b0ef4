"""S3's framing leaves as it came, and nothing hides in it or between its chunks."""

from random import Random

import pytest

from egress.gateway.aws_chunked import MAX_FRAMING, Chunks
from egress.policy.decision import Refused
from tests.leaks.samples import checksummed

POLICY = {"allow": ["api.test"]}
CODING = ((b"Content-Encoding", b"aws-chunked"),)
ONLY_THE_HASH = ((b"X-Amz-Content-SHA256", b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"),)
TOKEN = checksummed("ghp_", 1).encode()


def framed(*chunks, extension=b"", trailers=b"x-amz-checksum-crc32:AAAAAA==\r\n"):
    body = b"".join(b"%x%s\r\n%s\r\n" % (len(chunk), extension, chunk) for chunk in chunks)
    return body + b"0%s\r\n%s\r\n" % (extension, trailers)


def cut(random, data):
    places = sorted(random.choices(range(len(data) + 1), k=random.randrange(12)))
    return [data[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


def test_any_body_is_taken_apart_and_put_together_wherever_it_is_cut():
    random = Random(1)
    for _ in range(500):
        content = bytes(random.choices(b"0a\r\n;", k=random.randrange(200)))
        extension = random.choice([b"", b";chunk-signature=" + random.randbytes(32).hex().encode()])
        body = framed(*filter(None, cut(random, content)), extension=extension)
        chunks, inside, waiting, out = Chunks(), b"", b"", b""
        for part in cut(random, body):
            more = chunks.feed(part)[0]
            inside, waiting = inside + more, waiting + more
            cleared = random.randrange(len(waiting) + 1)
            out, waiting = out + chunks.framed(waiting[:cleared]), waiting[cleared:]
        chunks.trailers()
        assert (inside, out + chunks.framed(waiting)) == (content, body)


def test_a_damaged_body_is_refused_or_has_every_byte_shown_to_the_scan():
    random, refused = Random(2), 0
    for _ in range(1000):
        body = bytearray(framed(b"hello", b"plain words"))
        body[(at := random.randrange(len(body))) : at + random.randrange(3)] = random.choice(
            [b"", b"\n", b"f", b"-1", b";", b" "]
        )
        chunks = Chunks()
        try:
            shown = [piece for part in cut(random, bytes(body)) for piece in chunks.feed(part)]
            assert sorted(b"".join([*shown, chunks.trailers()])) == sorted(body)
        except Refused:
            refused += 1
    assert 0 < refused < 1000


@pytest.mark.parametrize("headers", [CODING, ONLY_THE_HASH])
@pytest.mark.parametrize("action", ["block", "redact"])
@pytest.mark.parametrize(
    "body",
    [
        framed(b"a " + TOKEN[:15], TOKEN[15:] + b" b"),
        framed(b"words", extension=b";note=" + TOKEN),
        framed(b"words", trailers=b"x-note: %s\r\n" % TOKEN),
    ],
    ids=["across chunks", "extension", "trailer"],
)
def test_a_secret_anywhere_in_it_is_refused(rig, headers, action, body):
    gateway, clean = rig(POLICY | {"leaks": {"action": action}}), framed(b"plain ", b"words")
    assert gateway.send("api.test", parts=[body], headers=headers).refusal == "leak"
    assert gateway.send("api.test", parts=[clean], headers=headers).refusal is None
    assert [dial.written for dial in gateway.dials] == [clean]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"words\r\n", b"is malformed"),
        (b"ff\r\nwords", b"is cut short"),
        (framed(b"words", extension=b";" * MAX_FRAMING), b"of over 16 KiB"),
    ],
    ids=["malformed", "short", "long"],
)
def test_framing_that_cannot_be_read_is_refused_with_its_cause(rig, body, cause):
    gateway = rig(POLICY)
    client = gateway.send("api.test", parts=[body], headers=CODING)
    assert (client.refusal, cause in client.written, gateway.dials) == ("uninspectable", True, [])
