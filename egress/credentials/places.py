"""Puts a value where a dummy stands in a header, a path, a query or a body.

A dummy counts only where it stands whole. Joined to other text, say after a `%`, the origin could
read the secret as something else and echo it in a form that scrubbing does not know.

Where `secret` is None, the dummy is blanked out at equal length: that is what the scanner gets.
"""

import base64
import binascii
import re
from collections.abc import Collection
from functools import cache, lru_cache
from itertools import accumulate
from secrets import token_hex
from urllib.parse import quote, unquote_to_bytes

import msgspec

from egress.credentials.dummies import encoded_login
from egress.policy.globs import Glob, finder_for, globs_of
from egress.policy.paths import readings

BLANK = b"*"
FORM = b"application/x-www-form-urlencoded"
MOST_FIELDS = 1000
"""Bounds the work on one body. A dummy beyond these is not swapped, so it is a finding."""

_MOST_DUMMIES = 1024
"""Minted ones come and go, so what is worked out for each is not kept for ever."""
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_FORM_START = re.compile(rb"(?:[\w%.+*~$@-][\w%.+*~$@:\[\]-]*)?[=&]")
_UNESCAPED = "/:@!$&'()*+,="  # RFC 3986 section 3.3, less `;`, at which some servers cut.
_finder_for = cache(finder_for)


def in_header(value: bytes, dummy: bytes, secret: bytes | None) -> bytes:
    new = BLANK * len(dummy) if secret is None else secret
    if value == dummy:
        return new
    if value[:6].lower() != b"basic ":
        return _between(value, dummy, new, b' \t=":,;')
    encoded = value[6:].strip()
    if encoded == dummy:
        return value.replace(dummy, new) if encoded_login(dummy) else value
    try:
        login = base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
    except binascii.Error:
        return value
    changed = _between(login, dummy, new, b":")
    if changed == login:
        return value
    again = base64.b64encode(changed)
    return value.replace(encoded, again[: len(encoded)] if secret is None else again)


def in_path(path: str, pattern: str, dummy: bytes, secret: bytes | None) -> str:
    """The path with the secret at the `{}` of a pattern such as `/bot{}/**`."""
    for written, safe in ((dummy.decode(), _UNESCAPED), (quote(dummy, safe=""), "")):
        before, found, after = path.partition(written)
        if found and written not in after and _stands_in_place(path, pattern, dummy):
            new = BLANK.decode() * len(written) if secret is None else quote(secret, safe=safe)
            return before + new + after
    return path


def values_in(path: str, pattern: str) -> set[bytes]:
    """What stands at the pattern's `{}`, however a server reads the path."""
    return set(filter(None, map(_finder_for(pattern), readings(path))))


def _stands_in_place(path: str, pattern: str, dummy: bytes) -> bool:
    """Under every reading, or `/botDUMMY/../echo` would take the real value elsewhere."""
    globs = _globs(pattern, dummy)
    return all(any(glob.matches(each) for glob in globs) for each in readings(path))


@lru_cache(_MOST_DUMMIES)
def _globs(pattern: str, dummy: bytes) -> list[Glob]:
    return globs_of(pattern.replace("{}", dummy.decode()))


def in_form(form: bytes, names: Collection[str], dummy: bytes, secret: bytes | None) -> bytes:
    """Swaps in the named fields of a query, or of an application/x-www-form-urlencoded body."""
    pairs = form.split(b"&", MOST_FIELDS)
    for index, pair in enumerate(pairs[:MOST_FIELDS]):
        name, _, value = pair.partition(b"=")
        if (
            len(dummy) <= len(value) <= 3 * len(dummy)
            and len(name) <= 1000
            and unquote_to_bytes(value) == dummy
            and unquote_to_bytes(name.replace(b"+", b" ")).decode(errors="replace") in names
        ):
            new = BLANK * len(value) if secret is None else quote(secret, safe="").encode()
            pairs[index] = name + b"=" + new
    return b"&".join(pairs)


def in_body(
    body: bytes, content_type: bytes, names: Collection[str], dummy: bytes, secret: bytes | None
) -> bytes:
    kind = content_type.partition(b";")[0].strip().lower()
    is_form = kind == FORM
    # `curl -d` labels anything as a form, and many APIs read JSON or XML as such all the same.
    if is_form and _FORM_START.match(body):
        return in_form(body, names, dummy, secret)
    if is_form or kind.endswith((b"/json", b"+json")):
        return _in_json(body, names, dummy, secret)
    return body


def in_message(message: bytes, names: Collection[str], dummy: bytes) -> list[tuple[int, int]]:
    """Where the dummy is the value of a named field of a JSON object, alone or after a scheme."""
    pieces = _end_of_json_string(dummy).split(message, MOST_FIELDS)
    nonce = token_hex(8)
    marked = pieces.copy()
    marked[1::2] = [f"{nonce}-{index}".encode() for index in range(1, len(pieces), 2)]
    values = message_fields(b"".join(marked), names) if len(pieces) > 1 else []
    marks = (re.fullmatch(rf"(?:[A-Za-z]{{1,16}} )?{nonce}-(\d+)", value) for value in values)
    ends = [0, *accumulate(map(len, pieces))]
    return [(ends[index], ends[index + 1]) for index in (int(mark[1]) for mark in marks if mark)]


def message_fields(message: bytes, names: Collection[str]) -> list[str]:
    """The texts in these fields. A name with dots may also mean a field inside others."""
    try:
        document = msgspec.json.decode(message)
    except (ValueError, RecursionError):
        return []
    found = []
    for path in {path for name in names for path in ((name,), tuple(name.split(".")))}:
        value = document
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            found.append(value)
    return found


def in_json_text(secret: bytes) -> bytes:
    return msgspec.json.encode(secret.decode(errors="replace"))[1:-1]


def _in_json(body: bytes, names: Collection[str], dummy: bytes, secret: bytes | None) -> bytes:
    """Numbers each occurrence and has the parser say which are fields, so no other byte moves."""
    pieces = _whole_json_string(dummy).split(body, MOST_FIELDS)
    if len(pieces) == 1:
        return body
    nonce = token_hex(8).encode()
    marks = {b'"%s-%d"' % (nonce, index): index for index in range(1, len(pieces), 2)}
    marked = pieces.copy()
    marked[1::2] = marks
    try:
        fields = _FIELDS.decode(b"".join(marked))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return body
    for name in names:
        if index := marks.get(bytes(fields.get(name, b""))):
            pieces[index] = (
                b'"%s"' % (BLANK * (len(pieces[index]) - 2))
                if secret is None
                else b'"%s"' % in_json_text(secret)
            )
    return b"".join(pieces)


@lru_cache(_MOST_DUMMIES)
def _whole_json_string(dummy: bytes) -> re.Pattern[bytes]:
    return re.compile(f'("{_json_spellings(dummy)}")'.encode())


@lru_cache(_MOST_DUMMIES)
def _end_of_json_string(dummy: bytes) -> re.Pattern[bytes]:
    return re.compile(f'(?<=[" ])({_json_spellings(dummy)})(?=")'.encode())


def _json_spellings(dummy: bytes) -> str:
    return "".join(
        char if char.isalnum() else rf"(?:\\?{re.escape(char)}|\\u(?i:{ord(char):04x}))"
        for char in dummy.decode()
    )


def _between(text: bytes, dummy: bytes, new: bytes, separators: bytes) -> bytes:
    """Replaces the first occurrence. No scheme needs a second, which is left to be a finding."""
    before, found, after = text.partition(dummy)
    if found and before[-1:] in separators and after[:1] in separators:
        return before + new + after
    return text
