"""Finds token formats and the user's patterns, in linear time."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from statistics import fmean

from egress.credentials.strength import looks_random
from egress.leaks.formats import FORMATS, KEY_GAP, Format
from egress.leaks.hit import Hit
from egress.leaks.regexes import RegexSet, compiled

_STRAY = 4
"""Letters beside a token that do not hide it: a length byte, or the `n` of an escaped newline."""
_BLOB = 40
_AROUND = 700
_PIXELS = 24
"""Bytes on either side of a token that tell whether it is part of an image."""
_LARGEST_STEP = 32
"""Less than from a space or a line break to a letter."""
_USUAL_STEP = 9
"""Between random letters and digits it is about 25, and between capitals and digits 13."""
_ALNUM = re.compile(rb"[A-Za-z0-9]*")
_BASE64URL = re.compile(rb"[\w-]*")
_KEY_REST = re.compile(
    # A dash may begin a line, as in a diff.
    rb"(?:[^-]|(?<=[\nn])-(?!----END)){0,16384}+-----END[ +A-Z0-9]{1,40}-----"
    # Cut short, it ends with its last line of base64, and with the JSON string that holds it.
    rb"|(?:[\w+/=]|\\/|(?:(?!\")%s){1,40}(?=[\w+/=]{16})){0,16384}+" % KEY_GAP.encode()
)
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{32,}")
_ESCAPED_BREAK = re.compile(rb"\\(?:[nrt]|u[0-9A-Fa-f]{4})")


class Tokens:
    """Searches for the standard formats and for `patterns`, which are regexes by name."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._formats = (*(Format(*each, verify=bool) for each in patterns.items()), *FORMATS)
        self.regexes = [each.regex.encode() for each in self._formats]

    def search(self, data: bytes, matching: Iterable[int] | None = None) -> Iterator[Hit]:
        """`matching` says which of `regexes` match, if the caller has found that out."""
        for index in sorted(self._set.matching(data) if matching is None else matching):
            form = self._formats[index]
            for start, end in _spans(self.regexes[index], data):
                if _counts(form, data, start, end):
                    text = data[start:end]
                    if form.name.endswith("private-key") and (rest := _KEY_REST.match(data, end)):
                        end = rest.end()
                        text = _key_material(data[start:end]) or text
                    yield Hit(kind="pattern", name=form.name, start=start, end=end, text=text)

    def find_caseless(self, name: bytes) -> Iterator[Hit]:
        """For host and header names, whose case is lost on the way, and checksums with it."""
        for index in self._caseless.matching(name):
            form = self._formats[index]
            for start, end in _spans(b"(?i)" + self.regexes[index], name):
                text = name[start:end]
                if form.verify is bool or _counts_in_name(form, name, start, text):
                    yield Hit(kind="pattern", name=form.name, start=start, end=end, text=text)

    @cached_property
    def _set(self) -> RegexSet:
        return RegexSet(self.regexes)

    @cached_property
    def _caseless(self) -> RegexSet:
        return RegexSet([b"(?i)" + regex for regex in self.regexes])


@cache
def standard_tokens() -> Tokens:
    return Tokens({})


def holds_secret(data: bytes) -> str | None:
    """The name of the first format of which the data holds a token, as plain text."""
    return next((hit.name for hit in standard_tokens().search(data)), None)


def _spans(regex: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    return (match.span() for match in compiled(regex).finditer(data))


def _key_material(key: bytes) -> bytes:
    """What tells a key from others of its kind, the same in a file, in JSON and in a diff."""
    lines = _KEY_LINE.findall(_ESCAPED_BREAK.sub(b"\n", key).replace(b"\\", b""))
    return b"".join(lines).replace(b"+", b"")


def _counts_in_name(form: Format, name: bytes, start: int, text: bytes) -> bool:
    if form.alone and name[start - 1 : start].isalnum():
        return False
    # In any case, `asia` and sixteen letters is also how honest names begin.
    return looks_random(text) and (not text.isalpha() or not text.lower().startswith(b"asia"))


def _counts(form: Format, data: bytes, start: int, end: int) -> bool:
    if form.alone:
        sides = data[max(0, start - _BLOB) : start][::-1], data[end : end + _BLOB]
        if any(_length(_ALNUM, side) > _STRAY for side in sides):
            return False
        if sum(_length(_BASE64URL, side) for side in sides) >= _BLOB:
            return False
        if _is_among_pixels(data, start, end):
            return False
    before, after = data[max(0, start - _AROUND) : start], data[end : end + _AROUND]
    return not (form.public and form.public(before, after)) and form.verify(data[start:end])


def _is_among_pixels(data: bytes, start: int, end: int) -> bool:
    """Whether it and what surrounds it change only by small steps, in up to four channels.

    A photograph's shades can spell a short prefix and then stay among the letters.
    """
    if start < _PIXELS or end + _PIXELS > len(data):
        return False
    values = data[start - _PIXELS : min(end, start + _AROUND) + _PIXELS]
    for channels in range(1, 5):
        steps = [abs(a - b) for a, b in zip(values, values[channels:], strict=False)]
        usual = max(fmean(steps), fmean(steps[_PIXELS:-_PIXELS]))
        if max(steps) <= _LARGEST_STEP and usual <= _USUAL_STEP:
            return True
    return False


def _length(alphabet: re.Pattern[bytes], text: bytes) -> int:
    match = alphabet.match(text)
    return match.end() if match else 0
