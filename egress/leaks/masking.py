"""Masks whatever a finding matched in text that will be logged or shown."""

import re
from collections.abc import Iterator

from egress.leaks.head import with_go_capitals
from egress.leaks.hit import Hit, Uninspectable
from egress.leaks.matching.known import SHORTEST
from egress.leaks.memo import Memo
from egress.leaks.redaction import spans
from egress.leaks.scanner import Scanner

MASK = "[masked]"
_NAME = re.compile(rb"(?<![\w.-])[\w.-]{18,}+")
_WORD = re.compile(r"[^\s?&;]+")
_HOST = re.compile(r"[\w.-]+")
_ENCODED = re.compile(rb"[\w%+-]*")


class Masker:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._done: Memo[str, str] = Memo()
        self._remembered: Memo[str, str] = Memo(longest=8192)

    def remember(self, word: str, masked: str) -> None:
        """For what cannot be recognised again: a foreign key, or a name that has lost its case."""
        self._remembered.keep(word, masked, len(word))
        self._done.clear()

    def mask(self, text: str) -> str:
        if len(text) < SHORTEST:
            return text
        if (masked := self._done.get(text)) is None:
            masked = self._mask(text)
            self._done.keep(text, masked, len(text))
        return masked

    def mask_body(self, body: bytes) -> bytes:
        try:
            return masked(body, self._scanner.scan_body(body))
        except Uninspectable:
            return MASK.encode()

    def _mask(self, text: str) -> str:
        if self._remembered:
            for word in (_WORD, _HOST):
                text = word.sub(lambda match: self._remembered.get(match[0], match[0]), text)
        try:
            codec, data = "latin-1", text.encode("latin-1")
        except UnicodeError:
            codec, data = "utf-8", text.encode(errors="replace")
        try:
            hits = [*self._scanner.scan(data), *self._in_names(data)]
            if codec == "latin-1" and not hits and not text.isascii():
                codec, data = "utf-8", text.encode()
                hits = self._scanner.scan(data)
            if not hits and (meant := with_go_capitals(data)):
                data, hits = meant, self._scanner.scan(meant)
        except Uninspectable:
            return MASK
        return masked(data, hits).decode(codec, "replace") if hits else text

    def _in_names(self, data: bytes) -> Iterator[Hit]:
        for name in _NAME.finditer(data):
            for hit in self._scanner.disguised_in_name(name[0]):
                hit.start += name.start()
                hit.end += name.start()
                yield hit


def masked(data: bytes, hits: list[Hit]) -> bytes:
    # A match leaves out the ends of an encoding, and the few characters beside a piece.
    backwards, reached = data[::-1], 0
    for hit in sorted(hits, key=lambda hit: hit.start):
        if (hit.layers or hit.piece) and hit.end > reached:
            hit.start -= _encoded(backwards, len(data) - hit.start, len(data) - reached)
            hit.end = reached = hit.end + _encoded(data, hit.end, len(data))
    parts: list[bytes] = []
    done = 0
    for start, end in spans(hits):
        parts += data[done:start], MASK.encode()
        done = end
    return b"".join([*parts, data[done:]])


def _encoded(data: bytes, start: int, end: int) -> int:
    match = _ENCODED.match(data, start, end)
    return len(match[0]) if match else 0
