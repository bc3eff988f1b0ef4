"""Decodes base64, base32 and hex at every alignment, since they can begin anywhere.

A segment is an unbroken row of the characters that these encodings use.
"""

import re
import string
from binascii import a2b_base64, a2b_hex
from collections.abc import Iterator, Sequence

from egress.leaks.decoding.decoded import Decoded, Part
from egress.leaks.regexes import compiled

_LETTERS = string.ascii_letters.encode()
_IN_A_SEGMENT = _LETTERS + b"0123456789+/-_\r\n"
_STANDARD = bytes.maketrans(b"-_", b"+/")
_BASE32_DIGITS = bytes.maketrans(
    _LETTERS + b"234567", b"0123456789abcdefghijklmnop" * 2 + b"qrstuv"
)
_SEPARATED = bytes.maketrans(b"+/-_", b"    ")
_BREAKS = b"\r\n \t"
_INDENTED = re.compile(rb"(?:[ \t]{1,32}+[\w+/-]{1,128}+(?:\r?\n|(?![ -<>-~]))){1,4096}+")
_WORDS = re.compile(rb"(?:[a-z0-9_-]{0,15}+[/\n]){1,8}")
_PADDING = re.compile(rb"={1,6}(?![\w=])")
_BATCH = 1 << 20
_Readings = Iterator[tuple[int, Part]]
"""Each with how far it is from the alignment at which its segment begins."""
_LONGEST_AFTER_WORDS = 16 * 1024


def _marks(alphabet: bytes) -> bytes:
    return bytes(c in alphabet + b"\r\n" for c in range(256))


_IN_BASE64 = _marks(_IN_A_SEGMENT)
_IN_UPPER32 = _marks(_LETTERS[26:] + b"234567")
_IN_LOWER32 = _marks(_LETTERS[:26] + b"234567")
_IN_HEX = _marks(string.hexdigits.encode())

SPACED_HEX = rb"(?:[0-9A-Fa-f]{2}[ :]){12}"
_SPACED_HEX = compiled(rb"(?:[0-9A-Fa-f]{2}[ :\n]){12,}(?:[0-9A-Fa-f]{2})?")


def segment_start(data: bytes, at: int, floor: int) -> int:
    """Where the segment that reaches `at` begins, but not before `floor`."""
    while at > floor:
        before = data[max(floor, at - 256) : at]
        rest = len(before.rstrip(_IN_A_SEGMENT))
        at -= len(before) - rest
        if rest:
            return at
    return floor


def segment_end(data: bytes, at: int) -> int:
    size = 64
    while after := data[at : at + size]:
        if others := after.translate(None, _IN_A_SEGMENT):
            return at + after.index(others[0])
        at, size = at + len(after), min(size * 4, _BATCH)
    return len(data)


def _spans(data: bytes, marks: bytes, least: int) -> Iterator[tuple[int, int]]:
    # A bytearray translates a third faster, copy included.
    marked, segment, end = bytearray(data).translate(marks), b"\1" * least, 0
    while (start := marked.find(segment, end)) >= 0:
        end = marked.find(0, start)
        end = len(data) if end < 0 else end
        # Base64 in YAML or in source code is wrapped and indented.
        while data[end - 1] == 10 and end - start > 40 and (more := _INDENTED.match(data, end)):
            end = more.end()
        yield start, end


def from_base64(text: bytes) -> bytes:
    return _from_standard(text.translate(_STANDARD, _BREAKS))


def _from_standard(text: bytes) -> bytes:
    return a2b_base64(text + b"A==" if len(text) % 4 == 1 else text + b"==")


def decode_segments(data: bytes, size: int, seen: Sequence[Part]) -> Iterator[Decoded]:
    """Of the segments that can carry `size` bytes, but for those within parts that are `seen`."""
    least = size * 4 // 3
    segments: list[Part] = []
    for offset, stretch in _unseen(data, seen):
        for start, end in _spans(stretch, _IN_BASE64, least):
            if _is_a_name(segment := stretch[start:end], size):
                continue
            # Brotli is found only from its first byte, which may follow a word or a path.
            words = _WORDS.match(segment) if len(segment) < _LONGEST_AFTER_WORDS else None
            for text in (segment, segment[words.end() :]) if words else (segment,):
                if len(text := text.translate(_STANDARD, _BREAKS)) >= least:
                    padding = len(padded[0]) if (padded := _PADDING.match(stretch, end)) else 0
                    segments.append((offset + start, offset + end + padding, text))
    if segments:
        joined = Decoded("", segments)
        yield from _batches("base64", _as_base64(segments))
        yield from _batches("base32", _as_base32(joined, size * 8 // 5))
        yield from _batches("hex", _as_hex(joined, size * 2))


def _is_a_name(segment: bytes, size: int) -> bool:
    """Most segments in source code: of one case, with no part long enough for base32 or hex."""
    if not (segment.islower() or segment.isupper() or not segment.strip(b"-_+/\r\n")):
        return False
    return max(map(len, segment.translate(_SEPARATED, _BREAKS).split()), default=0) < size * 8 // 5


def _batches(encoding: str, readings: _Readings) -> Iterator[Decoded]:
    """Short segments are scanned together. The alignments of a long one are never all in memory."""
    parts: list[Part] = []
    aligned: list[Part] = []
    size = 0
    for shift, part in readings:
        parts.append(part)
        if not shift:
            aligned.append(part)
        if (size := size + len(part[2])) > _BATCH:
            yield Decoded(encoding, parts, aligned)
            parts, aligned, size = [], [], 0
    if parts:
        yield Decoded(encoding, parts, aligned)


def _unseen(data: bytes, seen: Sequence[Part]) -> Iterator[tuple[int, bytes]]:
    """What lies between the parts, none of which ends inside a segment."""
    edges = [0, *(edge for part in seen for edge in part[:2]), len(data)]
    return ((a, data[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


def _as_base64(segments: list[Part]) -> _Readings:
    for start, end, text in segments:
        # Base64 has both cases. Most long names in source code, and hashes in hex, have one.
        if not (text.islower() or text.isupper() or text.isdigit()):
            for shift in range(4):
                yield shift, (start, end, _from_standard(text[shift:]))


def _as_base32(segments: Decoded, least: int) -> _Readings:
    for marks in (_IN_UPPER32, _IN_LOWER32):
        for first, last in _spans(segments.data, marks, least):
            if _is_monotonous(text := segments.data[first:last]):
                continue
            start, end, _ = segments.parts[segments.part_at(first)[0]]
            # Python reads a number whose base is a power of two in linear time.
            number, bits = int(text.translate(_BASE32_DIGITS), 32), len(text) * 5
            for shift in range(8):
                added = -bits % 8 + shift
                yield shift, (start, end, (number << added).to_bytes((bits + added + 7) // 8))


def _as_hex(segments: Decoded, least: int) -> _Readings:
    for first, last in _spans(segments.data, _IN_HEX, least):
        if not _is_monotonous(text := segments.data[first:last]):
            start, end, _ = segments.parts[segments.part_at(first)[0]]
            yield 0, (start, end, a2b_hex(text[: len(text) & ~1]))
            yield 1, (start, end, a2b_hex(text[1 : len(text) - 1 | 1]))


def _is_monotonous(text: bytes) -> bool:
    """Filler of one character, which in hex can decode to more of itself."""
    return not text.lstrip(text[:1])


def decode_spaced_hex(data: bytes) -> Decoded:
    """Hex as dumps and fingerprints have it, with a space or a colon after each byte."""
    found = _SPACED_HEX.finditer(data)
    parts = [(m.start(), m.end(), a2b_hex(m.group().translate(None, b" :\n"))) for m in found]
    return Decoded("hex", parts, aligned=parts)
