import base64
import gzip
import json
import random
import zlib
from contextlib import suppress

import pytest

from egress.compression import zstd
from egress.policy.decision import Refused
from tests.leaks import matrix, ordinary, samples
from tests.leaks.samples import BLOCK, DUMMY, REAL, RECORD, REDACT, TOKEN, make_inspector, request

TEXT = ordinary.prose(20_000)


def pour(stream, data, size):
    """What left before the stream ended or was cut."""
    left = b""
    with suppress(Refused):
        for at in range(0, len(data), size):
            left += stream.feed(data[at : at + size])
        left += stream.finish()
    return left


def body_stream(terms=BLOCK, **headers):
    pairs = {name.replace("_", "-").encode(): value for name, value in headers.items()}
    return make_inspector().stream(request(headers=pairs), terms)


def frame(message):
    return b"\0" + len(message).to_bytes(4) + message


@pytest.mark.parametrize("size", [1, 7, 64, 5000])
@pytest.mark.parametrize(
    "secret",
    [
        DUMMY,
        REAL,
        TOKEN,
        samples.private_key().encode(),
        samples.ROWS[9].encode(),
        matrix.under(["base64 wrapped"], TOKEN),
        matrix.under(["gzip", "base64"], TOKEN),
        matrix.between(b"\n")(REAL),
        matrix.under(["utf-16be"], TOKEN + b"\n"),
        matrix.under(["zip"], TOKEN),
    ],
    ids=range(10),
)
def test_a_stream_is_cut_before_any_byte_of_a_finding_whatever_the_chunks(secret, size):
    before = TEXT[: 200 if size < 64 else None] + (b"\n" if b"\n" in secret[:2] else b" ")
    stream = body_stream()
    left = pour(stream, before + secret + b"\n" + TEXT, size)
    assert before.startswith(left)
    assert [finding.outcome for finding in stream.take_findings()] == ["blocked"]
    with pytest.raises(Refused):
        stream.finish()


@pytest.mark.parametrize("size", [100, 4096, 10**6])
def test_a_clean_stream_arrives_whole(size):
    data = ordinary.chat(50_000)
    assert pour(body_stream(), data, size) == data


def test_only_the_end_of_a_large_chunk_is_held_back():
    assert len(body_stream().feed(TEXT + b"and")) > len(TEXT) - 4096


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (gzip.compress, lambda data: zlib.decompressobj(31).decompress(data)),
        (zstd.compress, lambda data: zstd.ZstdDecompressor().decompress(data)),
        (
            lambda data: base64.encodebytes(gzip.compress(data)),
            lambda data: zlib.decompressobj(31).decompress(base64.b64decode(data)),
        ),
    ],
)
def test_a_secret_deep_in_a_streamed_archive_does_not_leave(pack, unpack):
    noise = random.Random(1).randbytes(400_000).hex(" ", 5).encode()
    stream = body_stream()
    left = pour(stream, pack(noise + b" " + TOKEN + b" " + noise), 30_001)
    assert stream.take_findings()
    assert left
    assert noise.startswith(unpack(left.rpartition(b"\n")[0]))


@pytest.mark.parametrize("line", [b'{"n": 1}\n', b"data: {}\n\n", b"ping number 3\n", b"[1]\r\n"])
def test_a_whole_line_is_not_held_back(line):
    stream = body_stream()
    assert [stream.feed(line) for _ in range(3)] == [line] * 3


def test_a_flushed_line_in_gzip_is_not_held_back():
    stream, packer = body_stream(content_encoding=b"gzip"), zlib.compressobj(wbits=31)
    for number in range(3):
        chunk = packer.compress(b'{"n": %d}\n' % number) + packer.flush(zlib.Z_SYNC_FLUSH)
        assert stream.feed(chunk) == chunk


def test_a_whole_grpc_message_is_not_held_back_and_half_of_one_is():
    stream = body_stream(content_type=b"application/grpc+proto")
    first, second = frame(b"\n\5hello"), frame(b"\n(" + TOKEN)
    assert stream.feed(first + second[:20]) == first
    with pytest.raises(Refused):
        stream.feed(second[20:])


def test_what_is_held_back_does_not_depend_on_a_real_credential():
    def released(guess):
        stream = body_stream()
        return [len(stream.feed(part)) for part in (TEXT, guess, b" and so on\n", guess, b"\n")]

    assert released(REAL[:-1]) == released(samples.chars(len(REAL) - 1).encode())


@pytest.mark.parametrize("secret", [TOKEN, REAL, base64.b64encode(TOKEN)])
@pytest.mark.parametrize("terms", [BLOCK, REDACT])
def test_a_secret_cut_across_websocket_messages_is_caught(secret, terms):
    stream = make_inspector().stream(request(), terms, "websocket", decode=False)
    assert stream.feed(secret[:18]) + stream.boundary() == secret[:18]
    with pytest.raises(Refused):
        stream.feed(secret[18:]) + stream.boundary()
    assert stream.take_findings()[0].where == "websocket"


def test_a_websocket_goes_on_after_a_redacted_message():
    stream = make_inspector().stream(request(), REDACT, "websocket", decode=False)
    message = json.dumps({"text": f"a\n{TOKEN.decode()}\n{samples.private_key()}"}).encode()
    for _ in range(2):
        sent = stream.feed(message) + stream.boundary()
        assert json.loads(sent)["text"].count("[REDACTED]") == 2
        assert stream.feed(b"hello") + stream.boundary() == b"hello"


@pytest.mark.parametrize("size", [3, 50, 4100])
@pytest.mark.parametrize(
    "secret", [TOKEN.decode(), f"sk-proj-{samples.chars(150)}", samples.private_key()]
)
def test_a_stream_is_redacted_at_the_same_length(secret, size):
    data = json.dumps({"a": TEXT[:4000].decode(), "b": f"x\n{secret}\ny", "c": 1}).encode()
    stream = body_stream(REDACT)
    left = pour(stream, data, size)
    assert len(left) == len(data)
    assert json.loads(left)["b"].replace("*", "").split() == ["x", "[REDACTED]", "y"]
    assert [finding.outcome for finding in stream.take_findings()] == ["redacted"]


def test_a_compressed_stream_cannot_be_redacted_so_it_is_cut():
    stream = body_stream(REDACT, content_encoding=b"gzip")
    assert pour(stream, gzip.compress(TEXT + b" " + TOKEN + b" " + TEXT), 500) == b""
    assert [finding.outcome for finding in stream.take_findings()] == ["blocked"]


def test_under_record_a_stream_goes_on_and_each_finding_is_told_once():
    stream, data = body_stream(RECORD), (TOKEN + b" " + TEXT) * 3
    assert pour(stream, data, 1000) == data
    assert [finding.outcome for finding in stream.take_findings()] == ["sent"]


def test_a_dummy_left_alone_in_a_stream_poisons_nothing():
    inspector = make_inspector()
    for size in (1, 9, 13):
        data = b"the key is " + DUMMY + b" I think"
        assert pour(inspector.stream(request(), REDACT), data, size) == data
    assert samples.post(inspector, DUMMY[20:28]).refusal is None


def test_a_key_that_may_go_on_is_not_redacted_by_halves():
    stream = make_inspector().stream(request(), REDACT, "websocket", decode=False)
    with pytest.raises(Refused):
        stream.feed(json.dumps(samples.private_key()[:200]).encode()) + stream.boundary()


def test_thousands_of_binary_messages_are_no_archives():
    stream, chance = make_inspector().stream(request(), BLOCK, decode=False), random.Random(4)
    for _ in range(3000):
        message = chance.randbytes(200)
        assert stream.feed(message) + stream.boundary() == message
