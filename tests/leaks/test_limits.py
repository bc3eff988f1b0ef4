import base64
import bz2
import gzip
import json
import lzma
import random
import tracemalloc
import zlib

import brotli
import pytest

from egress.compression import zstd
from egress.leaks.scanner import Scanner
from egress.policy.decision import Reason, Refused
from tests.leaks import hostile, matrix, ordinary
from tests.leaks.samples import BLOCK, DUMMY, RECORD, REDACT, TOKEN, make_inspector, post, request

ZEROS = bytes(2**20)


def bomb(compressor, megabytes=256):
    return b"".join(compressor.compress(ZEROS) for _ in range(megabytes)) + compressor.flush()


def checked_zstd(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


@pytest.fixture
def scanned(monkeypatch):
    """The size of everything that was scanned, which stands for time."""
    sizes, window = [], Scanner.window
    counted = lambda self, data, *rest: sizes.append(len(data)) or window(self, data, *rest)  # noqa: E731
    monkeypatch.setattr(Scanner, "window", counted)
    return sizes


@pytest.fixture(scope="module")
def gzip_bomb():
    return bomb(zlib.compressobj(6, wbits=31))


@pytest.mark.parametrize("wrap", [bytes, base64.b64encode, gzip.compress, matrix.zipped])
def test_a_bomb_is_refused_early(gzip_bomb, scanned, wrap):
    assert post(make_inspector(), wrap(gzip_bomb)).refusal.reason == Reason.UNINSPECTABLE
    assert sum(scanned) < 64 * 2**20


def test_a_bomb_is_refused_in_bounded_memory_under_any_action():
    inspector, body = make_inspector(), bomb(zstd.ZstdCompressor())
    tracemalloc.start()
    inspection = post(inspector, body, RECORD, headers={b"Content-Encoding": b"zstd"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "unpacks to more than" in inspection.refusal.message
    assert peak < 10 * 2**20


@pytest.mark.parametrize("wrap", [gzip.compress, zlib.compress, matrix.zipped, base64.b64encode])
def test_nesting_past_the_limit_is_uninspectable(wrap):
    data = matrix.padded(b"harmless")
    for depth in range(1, 11):
        data = wrap(data)
        if depth == 4:
            assert post(make_inspector(), data).refusal is None
    assert post(make_inspector(), data).refusal.reason == Reason.UNINSPECTABLE


@pytest.mark.parametrize(
    ("data", "wrap", "times"),
    [
        (TOKEN, base64.b64encode, 24),
        (TOKEN, base64.b32encode, 13),
        (matrix.ENCODINGS["percent"](TOKEN), lambda data: data.replace(b"%", b"%25"), 12),
        (matrix.ENCODINGS["html"](TOKEN), lambda data: data.replace(b"&", b"&amp;"), 12),
        (matrix.ENCODINGS["json"](TOKEN), lambda data: data.replace(b"\\", b"\\\\"), 11),
        (b"&#%d;%s" % (TOKEN[0], TOKEN[1:]), lambda data: data.replace(b"&", b"&amp;"), 12),
    ],
    ids=["base64", "base32", "percent", "html", "json", "one character"],
)
def test_no_depth_of_one_encoding_lets_a_token_through(data, wrap, times):
    inspector = make_inspector()
    for depth in range(times):
        data = wrap(data)
        assert post(inspector, data).refusal, depth


def chat(text):
    return json.dumps({"messages": [{"role": "user", "content": text}]}).encode()


TOWERS = [("\\", "\\"), ("&", "amp;"), ("%", "25")]


@pytest.mark.parametrize(("opener", "step"), TOWERS)
@pytest.mark.parametrize("height", [7, 8, 9, 127, 255, 299, 5000])
def test_escapes_of_escapes_with_nothing_under_them_pass(opener, step, height, scanned):
    inspector, note = make_inspector(), base64.b64encode(matrix.FILLER).decode()
    for after in ("", " and so on", "\nnext", "now", '"', "lt;", f" {note}"):
        scanned.clear()
        body = chat(f"it printed {opener}{step * height}{after}")
        assert post(inspector, body).refusal is None, after
        assert sum(scanned) < 20 * len(body) + 1000


@pytest.mark.parametrize(("opener", "step"), TOWERS)
def test_escapes_of_escapes_hide_nothing_beside_or_under_them(opener, step):
    inspector, tower = make_inspector(), opener + step * 1023
    packed = matrix.under(("gzip", "base64"), TOKEN).decode()
    newline = tower + {"\\": "n", "&": "#10;", "%": "0A"}[opener]
    letter = tower + {"\\": "u%04x", "&": "#%d;", "%": "%02x"}[opener] % TOKEN[9]
    for text in (
        f"{tower} {packed}",
        matrix.wrapped(20, newline.encode())(TOKEN).decode(),
        tower + step * 1024 + TOKEN[:9].decode() + letter + TOKEN[10:].decode(),
    ):
        assert post(inspector, chat(text)).refusal


@pytest.mark.parametrize("escape", [b"\\\\", b"%25", b"&amp;"])
def test_a_credential_with_an_escape_of_its_own_is_refused_at_any_depth(escape):
    data = TOKEN[4:12] + escape + b"z" + TOKEN[12:24]
    inspector = make_inspector(protected={}, real=data)
    for depth in range(12):
        data = data.replace(escape[:1], escape)
        assert post(inspector, data).refusal, depth


@pytest.mark.parametrize("opener", [b"&", b"%26", b"%252526", b"\\u0026"])
@pytest.mark.parametrize("step", [b"amp;", b"#38;", b"#x26;", b"AMP;", b"#038;"])
def test_a_token_at_the_far_end_of_a_long_escape_is_not_cut_off(opener, step):
    inspector = make_inspector()
    for height in (*range(1, 60, 3), 500):
        body = opener + b"amp;" * min(height, 9) + step * height + b"#%d;" % TOKEN[0] + TOKEN[1:]
        assert post(inspector, body).refusal, height


@pytest.mark.parametrize("encoding", [b"compress", b"gzip", b"br", b"gzip, gzip, gzip, gzip"])
def test_a_content_encoding_that_cannot_be_read_is_uninspectable(encoding):
    inspector, headers = make_inspector(), {b"Content-Encoding": encoding}
    body = b"this is plain text after all"
    assert post(inspector, body, headers=headers).refusal.reason == Reason.UNINSPECTABLE
    with pytest.raises(Refused, match="cannot be inspected"):
        inspector.stream(request(headers=headers), BLOCK).feed(body)


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        (b"gzip", lambda data: gzip.compress(data[:190]) + gzip.compress(data[190:])),
        (b"deflate", lambda data: zlib.compress(data, wbits=-15)),
        (b"br", lambda data: brotli.compress(data, lgwin=16)),
        (b"zstd, GZIP", lambda data: gzip.compress(zstd.compress(data))),
    ],
)
def test_a_content_encoding_is_undone(encoding, pack):
    headers = {b"Content-Encoding": encoding}
    assert post(make_inspector(), pack(matrix.padded(TOKEN)), headers=headers).findings
    assert post(make_inspector(), pack(matrix.padded(b"fine")), headers=headers).refusal is None


def test_a_wrong_checksum_or_a_cut_end_hides_nothing():
    packed = gzip.compress(matrix.padded(TOKEN))
    for body in (packed[:-8] + bytes(8), packed[:-10], b"junk" + packed + b"junk"):
        assert post(make_inspector(), body).refusal.reason == Reason.LEAK


@pytest.mark.parametrize("pack", [lzma.compress, bz2.compress, checked_zstd])
def test_what_comes_before_a_fault_is_scanned(pack):
    packed = bytearray(pack(matrix.padded(TOKEN)))
    packed[-3] ^= 0xFF
    assert post(make_inspector(), bytes(packed)).refusal.reason == Reason.LEAK


def test_an_encrypted_zip_is_uninspectable():
    archive = bytearray(matrix.zipped(b"whatever"))
    archive[6] |= 1
    assert "encrypted" in post(make_inspector(), bytes(archive)).refusal.message


def test_hostile_bodies_cost_a_bounded_multiple_of_their_size(scanned):
    inspector = make_inspector()
    for unit, body in hostile.bodies(100_000).items():
        scanned.clear()
        # Whatever it does to the scanner, a token after it does not get out.
        assert post(inspector, body + b" " + TOKEN).refusal, unit
        assert sum(scanned) < 64 * len(body), unit


def test_a_flood_of_dummies_hides_nothing_behind_it():
    body = (DUMMY + b" ") * 25_000 + TOKEN
    assert post(make_inspector(), body, REDACT).refusal.reason == Reason.UNINSPECTABLE
    assert post(make_inspector(), body).refusal.reason == Reason.LEAK


def test_a_long_stream_and_many_requests_leave_memory_flat():
    inspector, chunk = make_inspector(), ordinary.prose(2**16) + b"..."
    stream = inspector.stream(request(), BLOCK)
    tracemalloc.start()
    for _ in range(100):
        stream.feed(chunk)
    for number in range(10_000):
        path = f"/items/{number}/{'x ' * 200}"
        inspector.inspect(request(path=path), b"", BLOCK)
        inspector.mask(path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 5 * 2**20


def test_damaged_encodings_are_scanned_or_refused_and_never_crash():
    inspector, chance = make_inspector(), random.Random(7)
    seeds = [matrix.under(chain, TOKEN) for chain in matrix.chains(known=False, triples=20)]
    for _ in range(1500):
        body = bytearray(chance.choice(seeds)[:3000] + chance.choice(seeds)[:500])
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(body))
            body[at : at + chance.randrange(3)] = chance.choice([b"\\", b"%", b"\n ", b"\0", b""])
        inspection = post(inspector, bytes(body), REDACT)
        assert inspection.refusal or TOKEN not in inspection.body
        assert TOKEN.decode() not in inspector.mask(body.decode("latin-1"))
