import gzip
import zlib
from random import Random

import pytest

from egress.compression import PIECE, CompressionError, Decompressor
from tests.support.routes import COMPRESSORS

TEXT = b"".join(b"line %d\n" % number for number in range(2000))


def undo(encoding, data, size=2**30):
    decompressor = Decompressor(encoding)
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    pieces = [piece for chunk in chunks for piece in decompressor.feed(chunk)]
    decompressor.finish()
    return pieces


@pytest.mark.parametrize("size", [1, 100, 2**30])
@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        *((name, compress(TEXT)) for name, compress in COMPRESSORS.items()),
        ("identity", TEXT),
        ("deflate", zlib.compress(TEXT, wbits=-15)),
        ("GZIP", gzip.compress(TEXT[:99]) + gzip.compress(TEXT[99:])),
        ("zstd", COMPRESSORS["zstd"](TEXT[:99]) + COMPRESSORS["zstd"](TEXT[99:])),
        ("gzip, br", COMPRESSORS["br"](gzip.compress(TEXT))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_undone_however_it_is_cut(encoding, data, size):
    assert b"".join(undo(encoding, data, size)) == TEXT


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_bomb_comes_out_in_bounded_pieces(encoding):
    sizes = [len(piece) for piece in undo(encoding, COMPRESSORS[encoding](bytes(32 * PIECE)))]
    assert sum(sizes) == 32 * PIECE
    assert max(sizes) <= 2 * PIECE


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_an_empty_body_is_fine_but_a_cut_one_or_one_with_more_after_it_is_not(encoding):
    assert undo(encoding, b"") == []
    data = COMPRESSORS[encoding](TEXT)
    for broken in (data[:-3], data + b"smuggled text"):
        for size in (1, 2**30):
            with pytest.raises(CompressionError):
                undo(encoding, broken, size)


@pytest.mark.parametrize("encoding", ["compress", "gzip, rot13", "gzip,gzip,gzip,gzip"])
def test_an_encoding_that_cannot_be_read_is_refused_at_once(encoding):
    with pytest.raises(CompressionError):
        Decompressor(encoding)


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_damage_raises_nothing_but_its_own_error(encoding):
    random, whole, refused = Random(2), COMPRESSORS[encoding](TEXT), 0
    for _ in range(200):
        data = bytearray(whole)
        data[random.randrange(len(data))] ^= random.randrange(1, 256)
        try:
            undo(encoding, bytes(data), 500)
        except CompressionError:
            refused += 1
    assert refused
