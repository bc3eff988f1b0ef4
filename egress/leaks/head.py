"""Scans the head of a request: its host, method, URL and headers."""

import re
from collections.abc import Iterator

from msgspec import Struct

from egress.leaks.hit import Hit
from egress.leaks.logins import header_place
from egress.leaks.memo import Memo
from egress.leaks.scanner import Scanner
from egress.policy.request import Request

NAMES = ("host", "method", "header name")
_GO_CAPITAL = re.compile(rb"(?:!|%21)([a-z])")


class Field(Struct):
    """A part of a request in which something was found."""

    where: str
    text: bytes
    hits: list[Hit]
    header: int = -1


def with_go_capitals(text: bytes) -> bytes | None:
    """The name that a Go proxy reads in `!a!b`. None if the text has no such marks."""
    if b"!" not in text and b"%21" not in text:
        return None
    meant = _GO_CAPITAL.sub(lambda marked: marked[1].upper(), text)
    return None if meant == text else meant


class HeadScanner:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._clean: Memo[object, None] = Memo()

    def scan(self, request: Request) -> list[Field]:
        """Most of a head is the same as in the request before, and is not scanned again."""
        found: list[Field] = []
        clean = self._clean
        key = request.host, request.names, request.method
        if key not in clean:
            for name in (request.host.encode(), *request.names):
                found += self._field("host", name)
            found += self._field("method", request.method.encode("latin-1"))
            if not found:
                clean.keep(key, None, len(request.host + request.method) + sum(map(len, key[1])))
        for where, text in (("path", request.path), ("query", request.query)):
            if text and text not in clean:
                if fields := list(self._field(where, text.encode("latin-1"))):
                    found += fields
                else:
                    clean.keep(text, None, len(text))
        for index, pair in enumerate(request.headers):
            if pair not in clean:
                if fields := list(self._header(index, *pair)):
                    found += fields
                else:
                    clean.keep(pair, None, len(pair[0]) + len(pair[1]))
        return found

    def _header(self, index: int, name: bytes, value: bytes) -> Iterator[Field]:
        in_name = list(self._field("header name", name))
        yield from in_name
        yield from self._field("header" if in_name else header_place(name.lower()), value, index)

    def _field(self, where: str, text: bytes, header: int = -1) -> Iterator[Field]:
        scan = self._scanner.scan_name if where in NAMES else self._scanner.scan
        hits = scan(text)
        if not hits and where == "path" and (meant := with_go_capitals(text)):
            for hit in (hits := scan(meant)):
                hit.start, hit.end = 1, len(text)
        if hits:
            for hit in hits:
                hit.where = where
            yield Field(where, text, hits, header)
