"""Recognises compressed data wherever it starts."""

import bz2
import lzma
import re
import struct
import zlib
from collections.abc import Iterator

from egress.compression import zstd
from egress.leaks.decoding.archives import (
    HEADER,
    MAX_WINDOW,
    PROBE,
    Archive,
    Base64,
    Brotli,
    Buffered,
    Deflate,
    Stored,
    StoredZlib,
    ZipLzma,
)
from egress.leaks.hit import Uninspectable
from egress.leaks.regexes import compiled

_MAGIC_NUMBERS = (
    rb"\x1f\x8b\x08|PK\x03\x04|\x28\xb5\x2f\xfd|BZh[1-9]1AY&SY|\xfd7zXZ\x00"
    # zlib's two bytes: in text `x^` is a power, so it needs a byte that is not text after it.
    rb"|\x78[\x01\x9c\xda]|\x78\x5e[ -~]{0,8}[\x00-\x08\x0e-\x1f\x80-\xc1]"
)
# Brotli has no magic number. This is how its compressor starts a short stream, after text or
# a byte order mark. It leaves out `ESC [` and a digit, with which terminals are given colours.
_BROTLI_START = rb"(?:(?:\x1f[\x00-\xff]|\x1b[^\[])[\x00-\x3f]|\x1b\[[\x00-\x2f])"
_BROTLI = rb"(?:[ -~\r\n]{6}|^[ -~\r\n]{1,5}|\x00{6}|\xff\xff|\xff\xfe|\xfe\xff)" + _BROTLI_START
_WRAPPED = rb"H4sI|UEsDB|KLUv/"  # gzip, zip and zstd in base64
MAY_BE_PACKED = b"|".join((_MAGIC_NUMBERS, _WRAPPED, _BROTLI_START))
"""Without the text before brotli, since counting that would halve the speed on all text."""

_MAGIC = compiled(b"|".join((_MAGIC_NUMBERS, _BROTLI)))
_ANY_MAGIC = compiled(b"|".join((_MAGIC_NUMBERS, _BROTLI, _WRAPPED)))
_PLAINLY_PACKED = compiled(_MAGIC_NUMBERS)
_ZIP_HEADER = struct.Struct("<4xHHH8xI4xHH")


def is_packed(data: bytes) -> bool:
    """Whether it plainly holds compressed data, so that a short body may be a long scan."""
    return _PLAINLY_PACKED.search(data) is not None


def find_archives(data: bytes, start: int, wrapped: bool) -> Iterator[tuple[int, Archive | None]]:
    """None for a false start, which costs time too."""
    magic = _ANY_MAGIC if wrapped else _MAGIC
    failed: int | None = None
    while match := magic.search(data, start):
        at, end = match.span()
        start = at + 1
        if end - at > 3 and data[end - 3] in b"\x1b\x1f" and data[at] not in b"\x1f\xfd":
            at, start = end - 3, max(start, end - 3)
        # A PNG's pixels are not text, and a screenshot's unpack like a bomb.
        pixels = data[max(0, at - 4) : at] == b"IDAT"
        archive = None if pixels else _open(data[at : at + HEADER])
        yield at, archive
        if archive is None and failed is not None:
            start = max(start, _end_of_repeats(data, failed, at) - 2 * HEADER)
        failed = None if archive else at


def _end_of_repeats(data: bytes, first: int, second: int) -> int:
    """One colour, or one number, may look like a magic number. It fails the same way every time."""
    period = second - first
    if not 0 < period <= HEADER or not data.startswith(data[first : first + HEADER], second):
        return second
    match = re.compile(rb"(?s)(.{%d})\1*+" % period).match(data, first)
    return match.end() if match else second


def _open(head: bytes) -> Archive | None:
    match head[:2]:
        case b"\x1f\x8b":
            return Deflate("gzip", 31)
        case b"PK":
            return _zip_entry(head)
        case b"\x28\xb5":
            return Buffered("zstd", zstd.ZstdDecompressor)
        case b"BZ":
            return Buffered("bzip2", bz2.BZ2Decompressor)
        case b"\xfd7":
            return Buffered("xz", lambda: lzma.LZMADecompressor(memlimit=MAX_WINDOW))
        case b"H4" | b"UE" | b"KL":
            return Base64()
    if not head.startswith(b"x"):
        return Brotli() if Brotli.may_start(head) else None
    try:
        zlib.decompressobj().decompress(head[:PROBE])
    except zlib.error:
        return None
    # RFC 1951, sections 3.2.3 and 3.2.4.
    is_stored = len(head) > 2 and not head[2] & 0b110
    return StoredZlib(int.from_bytes(head[3:5], "little")) if is_stored else Deflate("zlib", 15)


def _zip_entry(head: bytes) -> Archive | None:
    """A local file header (APPNOTE 4.3.7). The directory at the end could lie, so it is unread."""
    if len(head) < _ZIP_HEADER.size:
        return None
    version, flags, method, size, name, extra = _ZIP_HEADER.unpack_from(head)
    skip = _ZIP_HEADER.size + name + extra
    if method == 8 and not flags & 1:
        return Deflate("zip", -15, skip)
    if method == 14 and not flags & 1:
        return ZipLzma(skip)
    # Programs that read zip files hold the four bytes too, followed by something else.
    if not (10 <= version <= 63 and 0 < name < 1024 and method < 100):
        return None
    if flags & 1:
        raise Uninspectable("it holds an encrypted zip file")
    if method == 0:
        return Stored(skip, size) if size else None
    if method in (12, 93, 95):  # bzip2, zstd and xz, which are found by their own magic numbers
        return None
    raise Uninspectable(f"it holds a zip file in compression method {method}, which cannot be read")
