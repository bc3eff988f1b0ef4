"""Undoes percent, backslash and HTML escapes, and UTF-16, around the places that have them."""

import html
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from json.decoder import scanstring  # type: ignore[attr-defined]

from egress.leaks.decoding.base_encodings import segment_end, segment_start
from egress.leaks.decoding.decoded import PAIRS, Decoded
from egress.leaks.regexes import compiled

_AFTER_OPENER = {
    b"%": rb"[0-9A-Fa-f]{2}",
    b"\\": rb"u[dD][89abAB][0-9A-Fa-f]{2}\\u[0-9A-Fa-f]{4}|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}"
    rb"|[nrtbf\"/\\]",
    b"&": rb"#[0-9]{1,8};?|#[xX][0-9A-Fa-f]{1,8};?|[A-Za-z]{2,10};",
}
_ESCAPES = {key: rb"\x%02x(?:%s)" % (key[0], rest) for key, rest in _AFTER_OPENER.items()}
ESCAPE = b"|".join(_ESCAPES.values())
_CONTROL = rb"(?:(?:%|\\u00)(?:0[0-8bcef]|1[0-9a-f])|&#(?:x1?[0-9a-f]|[12]?[0-9]|3[01]);)"
_HIGH = rb"(?:(?:%|\\u00)[89a-f][0-9a-f]|&#(?:x[89a-f][0-9a-f]|1[3-9][0-9]|2[0-9][0-9]);)"
_ZLIB = rb"(?:x|\\u0078|&#x78;|&#120;)(?:(?:\\u00|&#x)(?:9c|da)|&#(?:156|218);)"
BINARY = b"(?i:%s%s|%s%s|%s)" % (_CONTROL, _HIGH, _HIGH, _CONTROL, _ZLIB)
"""A control byte beside a high one, which all but the shortest compressed data is full of."""
WIDE = rb"(?:[ -~]\x00){8}"
WIDENED = rb"[\x80-\xff]\x00(?:[\x01-\xff]\x00){7}|(?:[\x01-\xff]\x00\x00\x00){8}"
"""Binary data in UTF-16 as if each byte were a character, or UTF-16 of UTF-16."""

# Python's engine is safe here: no match is longer than this, so it cannot go back far.
_LONGEST = 12
_AN_ESCAPE = re.compile(b"(" + ESCAPE + b")")
# As numbers, since `in` takes ten times as long to begin with bytes.
_PERCENT, _BACKSLASH, _AMPERSAND = b"%\\&"
_OPENERS = bytes(c in b"%&\\" for c in range(256))
_ESCAPE, _BINARY, _WIDE = map(compiled, (ESCAPE, BINARY, WIDE))
_PAIRS = compiled(PAIRS)
_NUL = re.compile(rb"&#[xX]?0+;?")
_NUMBER = re.compile(rb"(?:\\u|&#[xX])([0-9A-Fa-f]+);?|&#([0-9]+);?")
_MARGIN = 160
_LONG_SEGMENT = 1024
_GAP = 2 * _MARGIN
# Each step goes to the last escape within the gap, so dense ones are not visited one by one.
_CLUSTERS = {key: re.compile(b"(?s:.{0,%d}%s)++" % (_GAP, each)) for key, each in _ESCAPES.items()}
_SLICE = 32 * 1024
_LETTERS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f"}
NESTED_ESCAPE = re.compile(rb"(\\)\\++|(%)(?:25)++|(&)(?:amp;|#38;|#x26;)++")
_GREYS = re.compile(rb"(%{2,}+)(3*+)")
"""No encoder writes this, but two greys side by side in an image do, and `%33` stands for `3`."""
_NESTING = re.compile(rb";(?:amp|#38|#x26);|25252525")
_LAYOUT = b" \t\r\n\b\f\"'/<>"

Span = tuple[int, int]


@lru_cache(maxsize=4096)
def _meaning(escape: bytes) -> bytes:
    if escape.startswith(b"&"):
        # HTML has no NUL, but UTF-16 that is escaped byte by byte does.
        return b"\0" if _NUL.fullmatch(escape) else html.unescape(escape.decode()).encode()
    if escape.startswith((b"%", b"\\x")):
        return bytes.fromhex(escape[-2:].decode())
    if escape.startswith(b"\\u"):
        units = bytes.fromhex(escape.replace(b"\\u", b"").decode())
        return units.decode("utf-16-be", "replace").encode()
    return _LETTERS.get(escape[1:], escape[1:])


@lru_cache(maxsize=4096)
def _byte(escape: bytes) -> bytes:
    """For binary data that was escaped as if each byte were a character."""
    if number := _NUMBER.fullmatch(escape):
        value = int(number[1], 16) if number[1] else int(number[2])
        if value < 256:
            return bytes([value])
    return _meaning(escape)


def _clusters(data: bytes, opener: bytes) -> Iterator[Span]:
    """Of the escapes that begin with it. `find` crosses text far faster than any regex."""
    cluster, done = _CLUSTERS[opener], 0
    while (start := data.find(opener, done)) >= 0:
        if match := cluster.match(data, start):
            yield start, match.end()
        done = (match.end() if match else start) + _GAP


def _wide(data: bytes) -> Iterator[Span]:
    done = 0
    while match := _WIDE.search(data, done):
        done = match.end() + _MARGIN
        yield match.start(), done


def _surroundings(data: bytes, spans: Iterable[Span]) -> Iterator[Span]:
    """With margins, and joined. No segment is cut, or what is compressed in it would be lost."""
    start = end = 0
    for first, last in spans:
        if not end or first >= end + _MARGIN:
            if end:
                yield start, end
            start = segment_start(data, first - _MARGIN, end)
        if last + _MARGIN > end:
            end = segment_end(data, last + _MARGIN)
            # Nor is `&amp;amp;...`, whose far end says what it stands for.
            while end < len(data) and _NESTING.search(data, end - _MARGIN, end):
                end = segment_end(data, end + _MARGIN)
    if end:
        yield start, end


def _trimmed(data: bytes, start: int, end: int) -> Span:
    """Without a long quoted segment at either end, such as an image: no escape touches it."""
    if end - start > _LONG_SEGMENT:
        if (edge := segment_end(data, start)) - start > _LONG_SEGMENT and data[
            edge : edge + 1
        ] == b'"':
            start = min(edge, end)
        edge = segment_start(data, end, start)
        if end - edge > _LONG_SEGMENT and data[edge - 2 : edge] in (b' "', b':"'):
            end = edge
    return start, end


def _with_common_escapes_undone(text: bytes) -> bytes:
    """With JSON's commonest escapes undone in bulk. What is left still means the same."""
    return text.replace(b"\\\\", b"\\x5c").replace(b"\\n", b"\n").replace(b'\\"', b'"')


def _split(text: bytes) -> list[bytes]:
    """As the regex's own `split`, which is slow to cross text with few escapes."""
    openers = text.translate(_OPENERS)
    if openers.count(1) * 100 > len(text):
        return _AN_ESCAPE.split(text)
    pieces: list[bytes] = []
    done, at = 0, openers.find(1)
    while at >= 0:
        if match := _AN_ESCAPE.match(text, at):
            pieces += text[done:at], match[0]
            done = match.end()
        at = openers.find(1, max(done, at + 1))
    return [*pieces, text[done:]]


def _pieces(text: bytes) -> Iterator[list[bytes]]:
    """Lists of literal text and escapes in turn. Slices let other threads run in between."""
    carried = b""
    for at in range(0, len(text), _SLICE):
        pieces = _split(carried + text[at : at + _SLICE])
        carried = b""
        if at + _SLICE < len(text):
            if len(pieces[-1]) < _LONGEST and len(pieces) > 1:
                carried = b"".join(pieces[-2:])
                del pieces[-2:]
            else:
                pieces[-1], carried = pieces[-1][:-_LONGEST], pieces[-1][-_LONGEST:]
        yield pieces


class Unescaped(Decoded):
    """Maps back exactly, so that redacting never cuts an escape in two."""

    def __init__(self, data: bytes, binary: bool = False) -> None:
        self._escaped = data
        self._meaning = _byte if binary else _meaning
        parts = []
        clusters = sorted(span for opener in _CLUSTERS for span in _clusters(data, opener))
        for start, end in (_trimmed(data, *each) for each in _surroundings(data, clusters)):
            text = _with_common_escapes_undone(data[start:end])
            if binary:
                if not (sign := _BINARY.search(text)):
                    continue
                # In a form a space is a plus, which is wrong for base64 but right for this.
                text = text.replace(b"+", b" ") if sign.group().startswith(b"%") else text
            if _PERCENT in text or _BACKSLASH in text or _AMPERSAND in text:
                text = b"".join([b"".join(self._undone(pieces)) for pieces in _pieces(text)])
            # What only looks like an escape, as `&name;` in C, would be undone for ever.
            if text != data[start:end]:
                parts.append((start, end, text))
        super().__init__("escapes", parts)
        self._maps: dict[int, list[tuple[array[int], array[int]]]] = {}

    def _undone(self, pieces: list[bytes]) -> list[bytes]:
        pieces[1::2] = map(self._meaning, pieces[1::2])
        return pieces

    def source(self, start: int, end: int) -> tuple[int, int, str]:
        start, end = self._place(start)[0], self._place(end - 1)[1]
        escape = _ESCAPE.search(self._escaped, start, end)
        if escape is None:
            return start, end, ""
        return start, end, {b"%": "percent", b"&": "html"}.get(escape.group()[:1], "json")

    def _place(self, offset: int) -> tuple[int, int]:
        """The source of one decoded byte."""
        index, offset = self.part_at(offset)
        slices = self._map(index)
        sources, results = slices[bisect_right(slices, offset, key=lambda each: each[1][0]) - 1]
        piece = min(bisect_right(results, offset), len(results) - 1) - 1
        if piece % 2:
            return sources[piece], sources[piece + 1]
        at = sources[piece] + offset - results[piece]
        return at, at + 1

    def _map(self, index: int) -> "list[tuple[array[int], array[int]]]":
        """For each slice of a part, where its pieces begin before and after decoding."""
        if index not in self._maps:
            source, end, _ = self.parts[index]
            result, slices = 0, []
            for pieces in _pieces(self._escaped[source:end]):
                sources = array("I", accumulate(map(len, pieces), initial=source))
                results = array("I", accumulate(map(len, self._undone(pieces)), initial=result))
                source, result = sources[-1], results[-1]
                slices.append((sources, results))
            self._maps[index] = slices
        return self._maps[index]


def json_unescaped(data: bytes) -> bytes | None:
    """JSON with its strings' escapes undone, at C's speed but with no way to map back.

    None if it is something else, or would be no quicker this way.
    """
    if not data.startswith((b"{", b"[")) or data.count(b'"') * 16 > len(data):
        return None
    if b"\\u00" in data and _BINARY.search(data):
        return None
    parts, done = [], 0
    try:
        text = data.decode()
        while start := text.find('"', done) + 1:
            string, end = scanstring(text, start)
            parts += [text[done:start], string, '"']
            done = end
        return "".join([*parts, text[done:]]).encode()
    except ValueError:
        return None


def flattened(data: bytes) -> bytes | None:
    """With escapes of escapes, such as `%2525` or a row of backslashes, undone at one stroke.

    That loses the order in which they would come undone, so None if more than layout is under them.
    """
    flat = NESTED_ESCAPE.sub(lambda nested: nested[0][:1], data)
    written = _GREYS.sub(lambda greys: b" " if greys[2] else greys[0], flat)
    under = {escape for pieces in _pieces(written) for escape in pieces[1::2]}
    harmless = all(_meaning(each) == each or _meaning(each) in _LAYOUT for each in under)
    return _GREYS.sub(_greys_unescaped, flat) if harmless else None


def _greys_unescaped(greys: re.Match[bytes]) -> bytes:
    """What is left when each layer has made `3` of one `%33`."""
    layers = min(len(greys[1]), max(0, len(greys[2]) - 1))
    return greys[1][layers:] + greys[2][layers:]


def narrowed(data: bytes) -> Decoded:
    """UTF-16 of either byte order, as far as it is ASCII."""
    wide = _surroundings(data, _wide(data))
    return Decoded("utf-16", [(a, b, data[a:b].replace(b"\0", b"")) for a, b in wide])


def halved(data: bytes) -> Decoded:
    """Every other byte, where the rest are zero. The last has none after it in big-endian."""
    spans = ((match.start(), min(match.end() + 1, len(data))) for match in _PAIRS.finditer(data))
    return Decoded("utf-16", [(a, b, half) for a, b in spans if any(half := data[a:b:2])])
