"""A match inside the scanner. Unlike a Finding it says where the text is, so it stays in here."""

from hashlib import sha256
from itertools import pairwise
from typing import Literal

from msgspec import Struct

Kind = Literal["dummy", "credential", "protected", "pattern", "foreign"]

PIECE = 8
"""The shortest piece of a known value that is tracked."""
LONG_PIECE = 12
"""A piece of this many characters is a finding by itself."""
MAX_HITS = 20_000
"""Matches in one stretch of data. Beyond it they would cost more memory than the data."""


class Piece(Struct, frozen=True):
    """Some of the random part of a dummy or a protected value."""

    value: int
    """Which value: two of them can have one name."""
    positions: int
    """A bit for each of its characters."""
    limit: int
    """How many characters, over all requests, are too many."""
    bits: float | None
    """How unlikely it is in one place, if enough ordinary data would hold it sooner or later."""


class Hit(Struct, kw_only=True):
    kind: Kind
    name: str
    start: int
    end: int
    where: str = ""
    layers: tuple[str, ...] = ()
    """The encodings around it, from the outside in."""
    piece: Piece | None = None
    """Set when it is too short to be a finding by itself."""
    among: int = 0
    """The size of the data that holds it, unpacked."""
    text: bytes = b""
    """What a pattern matched, decoded. Of a private key, all its lines of base64 in a row."""
    issuer: str = ""
    """Another host that sent this token in this run."""
    may_go_on: bool = False
    """A token at the end of what has been unpacked so far."""

    @property
    def fingerprint(self) -> str | None:
        """Only a pattern has one: a hash of a known value would help to guess it."""
        return f"sha256:{sha256(self.text).hexdigest()[:16]}" if self.kind == "pattern" else None


def without_partial_tokens(hits: list[Hit]) -> list[Hit]:
    """One reading of the data may end inside a token that another has whole. It is one token."""
    tokens = sorted({_token(hit) for hit in hits if hit.kind == "pattern"})
    partial = {a for a, b in pairwise(tokens) if a[:3] == b[:3] and b[3].startswith(a[3])}
    return [hit for hit in hits if _token(hit) not in partial] if partial else hits


def _token(hit: Hit) -> tuple[str, int, str, bytes]:
    return hit.where, hit.start, hit.name, hit.text


class Uninspectable(Exception):
    """Says why, in words that complete "it cannot be inspected because"."""


def check_count(count: int) -> None:
    if count > MAX_HITS:
        raise Uninspectable(f"it has more than {MAX_HITS:,} possible secrets close together")
