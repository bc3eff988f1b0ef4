"""The ways in which a response may spell a secret, each with the same spelling of its dummy."""

import base64
import html
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from egress.credentials.dummies import SHORTEST, encoded_login, public_prefix
from egress.credentials.strength import is_weak

BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
BASE64_URL = BASE64[:-2] + b"-_"
PADDING = b"*"


class Edge(NamedTuple):
    """A base64 character that holds bits of the secret beside bits of its neighbour."""

    mask: int
    bits: int
    alphabet: bytes


class Spelling(NamedTuple):
    """One way to write a secret, and the text that replaces it."""

    secret: bytes
    dummy: bytes
    before: Edge | None = None
    after: Edge | None = None


def _json(value: bytes, also: str = "", form: str = "\\u%04x") -> str:
    text = json.dumps(value.decode(errors="replace"))[1:-1]
    return text.translate({ord(char): form % ord(char) for char in also})


def _json_utf8(value: bytes) -> str:
    return json.dumps(value.decode(errors="replace"), ensure_ascii=False)[1:-1]


def _percent(value: bytes) -> str:
    return quote(value, safe="")


def _html(value: bytes, quotes: dict[int, str]) -> str:
    return html.escape(value.decode(errors="replace"), quote=False).translate(quotes)


def _lower_percent(value: bytes) -> str:
    first, *rest = _percent(value).split("%")
    return "%".join([first, *(part[:2].lower() + part[2:] for part in rest)])


_ESCAPES: tuple[Callable[[bytes], str], ...] = (
    bytes.hex,
    lambda value: value.hex().upper(),
    _percent,
    lambda value: quote(value, safe="/"),
    lambda value: quote(value, safe="!'()*"),  # JavaScript
    quote_plus,
    _lower_percent,
    lambda value: "%" + value.hex("%"),
    lambda value: "%" + value.hex("%").upper(),
    _json,
    _json_utf8,
    lambda value: _json(value).replace("/", "\\/"),  # PHP
    lambda value: _json(value, "<>&"),  # Go
    lambda value: _json(value, "<>&='"),  # Gson
    lambda value: _json(value, "<>&+'`", "\\u%04X"),  # .NET
    lambda value: "\\u00" + value.hex(" ").replace(" ", "\\u00"),
    lambda value: "\\u00" + value.hex(" ").upper().replace(" ", "\\u00"),
    lambda value: _html(value, {34: "&quot;", 39: "&#x27;"}),
    lambda value: _html(value, {34: "&#34;", 39: "&#39;"}),
)


def spellings(secret: bytes, dummy: bytes, weak_too: bool = True) -> Iterator[Spelling]:
    for real, fake in _parts(secret, dummy):
        if not weak_too and is_weak(real):
            continue
        yield Spelling(real, fake)
        # The encodings of a very short value would match by chance.
        if len(real) < 5:
            continue
        # As HTTP/2 gives a header's name, or a URL parser its host.
        if len(real) >= 16:
            yield Spelling(real.lower(), fake.lower())
            yield Spelling(real.upper(), fake.upper())
        # What a swap sent may be escaped already, and an echo then encodes that.
        sent = {real: fake}
        for escape in (_percent, _json_utf8):
            sent.setdefault(escape(real).encode(), escape(fake).encode())
        for form, replacement in sent.items():
            yield from _encoded(form, replacement, padded=len(real) == len(fake))


def has_weak_part(secret: bytes, dummy: bytes) -> bool:
    return any(is_weak(real) for real, _ in _parts(secret, dummy))


def _encoded(real: bytes, fake: bytes, padded: bool) -> Iterator[Spelling]:
    """The dummy lacks the secret's odd characters, so padding makes up for their escapes."""

    def fitted(value: bytes, to: bytes) -> bytes:
        return value.ljust(len(to), PADDING) if padded else value

    for escape in _ESCAPES:
        escaped = escape(real).encode()
        yield Spelling(escaped, fitted(escape(fake).encode(), escaped))
    fake = fitted(fake, real)
    # Where the lengths differ, spaces keep the base64 that follows in step.
    fake += b" " * ((len(real) - len(fake)) % 3)
    for alphabet in (BASE64, BASE64_URL):
        for offset in range(3):
            core, _, _ = _in_base64(real, offset, alphabet)
            replacement, before, after = _in_base64(fake, offset, alphabet)
            # Basic is base64, and its echo may have `+` and `/` escaped.
            for form in (core, _percent(core).encode(), core.replace(b"/", b"\\/")):
                yield Spelling(form, fitted(replacement, form), before, after)


def _parts(secret: bytes, dummy: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The secret, and whatever in it would serve as a credential alone."""
    kept = public_prefix(secret)
    if len(secret) - kept >= 16 and dummy.startswith(secret[:kept]):
        secret, dummy = secret[kept:], dummy[kept:]
    yield secret, dummy
    if login := encoded_login(secret):
        secret, dummy = login, encoded_login(dummy) or dummy[: len(login)]
        yield secret, dummy
    user, colon, password = secret.partition(b":")
    if colon and dummy[len(user) : len(user) + 1] == b":":
        # A user's name is an ordinary word, unless the token stands in its place.
        if len(user) >= 20 and b"@" not in user:
            yield user, dummy[: len(user)]
        if len(password) >= SHORTEST and password != b"x-oauth-basic":
            yield password, dummy[len(user) + 1 :]


def _in_base64(
    value: bytes, offset: int, alphabet: bytes
) -> tuple[bytes, Edge | None, Edge | None]:
    """The characters that depend on the value alone, when `offset` bytes come before it."""
    text = base64.b64encode(bytes(offset) + value, alphabet[-2:])
    first, lead = divmod(8 * offset, 6)
    last, trail = divmod(8 * (offset + len(value)), 6)
    before = Edge(63 >> lead, alphabet.index(text[first]), alphabet) if lead else None
    after = Edge(63 ^ (63 >> trail), alphabet.index(text[last]), alphabet) if trail else None
    return text[first + bool(lead) : last], before, after
