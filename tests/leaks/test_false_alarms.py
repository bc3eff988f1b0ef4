import base64
import gzip
import io
import random
import re
import string
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

from egress.leaks.tokens import holds_secret
from tests.leaks import corpus, matrix, ordinary
from tests.leaks.samples import BLOCK, BOUND, DUMMY, TOKEN, chars, make_inspector, post, request
from tests.leaks.shapes import EXAMPLES


@pytest.fixture(scope="module")
def inspector():
    return make_inspector()


def test_of_the_standard_library_only_files_with_a_private_key_are_refused(inspector):
    sources = {path: path.read_bytes() for path in ordinary.stdlib_sources()}
    refused = {path.name for path, text in sources.items() if post(inspector, text).refusal}
    key = re.compile(rb"BEGIN [A-Z ]*PRIVATE KEY-----\s+[A-Za-z0-9+/]{32}")
    assert len(sources) > 500
    assert refused == {path.name for path, text in sources.items() if key.search(text)}


@pytest.mark.parametrize("seed", range(3))
def test_a_chat_with_diffs_hashes_uuids_signed_urls_and_images_passes(inspector, seed):
    inspection = post(inspector, ordinary.chat(1_000_000, seed))
    assert (inspection.findings, inspection.refusal) == ((), None)


@pytest.mark.parametrize("host", ["files.example.com", BOUND])
def test_a_signed_url_can_be_fetched(inspector, host):
    for url in ordinary.signed_urls(random.Random(1))[:3]:
        path, _, query = url.partition("?")
        inspection = inspector.inspect(request(host, "GET", path, query=query), b"", BLOCK)
        assert (inspection.findings, inspection.refusal) == ((), None)


def test_a_blank_screenshot_is_not_a_bomb(inspector):
    image = ordinary.png(bytes(40_000_000), width=16_000)
    assert post(inspector, image).refusal is None
    assert post(inspector, b'{"data":"%s"}' % base64.b64encode(image)).refusal is None


def test_random_data_passes_raw_and_encoded(inspector):
    data = random.Random(2).randbytes(2_000_000)
    for body in (data, base64.urlsafe_b64encode(data), data.hex().encode(), base64.b32encode(data)):
        assert post(inspector, body).refusal is None


@pytest.mark.parametrize("seed", [8, 32, 50])
def test_noise_that_looks_like_an_entity_is_not_deep_encoding(inspector, seed):
    noise = random.Random(seed).randbytes(12 << 20)[: 1 << 19]
    assert re.search(rb"&[A-Za-z]{2,10};", noise)
    assert post(inspector, noise).refusal is None


def test_a_wheel_passes_and_is_still_read(inspector):
    def wheel(extra):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in sorted(ordinary.STDLIB.glob("[a-m]*/*.py"))[:300]:
                archive.write(path, path.relative_to(ordinary.STDLIB))
            archive.writestr("RECORD", extra)
        return buffer.getvalue()

    assert post(inspector, wheel(b"")).refusal is None
    assert post(inspector, wheel(DUMMY)).refusal.reason == "leak"


def test_an_archive_that_unpacks_to_more_than_is_free_is_not_a_bomb(inspector):
    buffer, text = io.BytesIO(), ordinary.prose(40_000_000)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        entry = tarfile.TarInfo("book.txt")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    packed, stream = gzip.compress(buffer.getvalue(), 1), inspector.stream(request(), BLOCK)
    sent = [stream.feed(packed[at : at + 2**18]) for at in range(0, len(packed), 2**18)]
    assert b"".join(sent) + stream.finish() == packed


@pytest.mark.parametrize(
    "host",
    [
        "risk-assessment-and-management-for-the-enterprise-division.example.com",
        "d111111abcdef8.cloudfront.example.net",
        "asiapacificnortheast.storage.example.com",
        "0123456789abcdef0123456789abcdef.r2.storage.example.com",
    ],
)
def test_long_host_names_pass_and_stay_readable(inspector, host):
    assert inspector.inspect_text(host.encode(), "dns") == ()
    assert inspector.mask(host) == host


@pytest.mark.parametrize("colour", [(104, 102, 97), (114, 55, 98), (74, 74, 74), (115, 107, 48)])
def test_shades_that_spell_a_token_pass_and_a_token_among_them_does_not(inspector, colour):
    pixels = np.random.default_rng(0).normal(colour, 3, (300_000, 3)).astype("uint8").tobytes()
    assert post(inspector, pixels).refusal is None
    for name in ("huggingface-token", "aws-access-key", "replicate-token"):
        body = b"%s=%s;%s" % (pixels[:99], EXAMPLES[name].encode(), pixels[:99])
        assert [finding.name for finding in post(inspector, body).findings] == [name]


@pytest.mark.parametrize(
    ("before", "after"),
    [("\0" * 40, "\0" * 40), (" " * 40, " " * 40), ("A=1;SHOP_AWS_ACCESS_KEY_ID=", ";AWS_ID=" * 4)],
)
def test_a_key_among_padding_or_capitals_is_not_taken_for_pixels(before, after):
    keys = ("AKIA" + chars(16, string.ascii_uppercase + "234567", seed) for seed in range(2000))
    assert [key for key in keys if not holds_secret(f"{before}{key}{after}".encode())] == []


@pytest.mark.parametrize("unit", [b"x\1", b"x\1\0\0", b"x\x9cZ", b"PK\3\4", b"ok, ok\x1b[0m"])
def test_a_repeated_magic_number_passes_and_hides_no_stream_that_follows(inspector, unit):
    assert post(inspector, unit * 200_000).refusal is None
    packed = zlib.compress(matrix.padded(TOKEN))
    for count in (*range(40), 5000):
        assert post(inspector, unit * count + packed + unit * count).refusal, count


def test_a_lzma_zip_is_read(inspector):
    for content, reason in ((b"harmless", None), (TOKEN, "leak")):
        archive = corpus.zipped({"notes": matrix.padded(content)}, zipfile.ZIP_LZMA)
        assert getattr(post(inspector, archive).refusal, "reason", None) == reason
