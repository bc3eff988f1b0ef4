"""Scans a body that is all there, and redacts it."""

from contextlib import suppress

from egress.compression import CompressionError, Decompressor, codings_in
from egress.leaks.decoding.archives import content_encoding, declared_in
from egress.leaks.hit import Hit, Uninspectable
from egress.leaks.redaction import COMPRESSORS, redact_body
from egress.leaks.scanner import Scanner
from egress.policy.headers import Headers, header

_SAMPLE = 64 * 1024
MAX_REDACTED = 16 << 20
"""A compressed body that unpacks to more is blocked instead."""


class BodyScan:
    def __init__(self, scanner: Scanner, headers: Headers, body: bytes) -> None:
        self._scanner = scanner
        self._type = header(headers, b"content-type") or b""
        self._encoding = content_encoding(headers)
        self.hits: list[Hit] = []
        self.failure: Uninspectable | None = None
        try:
            self.hits = scanner.scan_body(body, declared_in(headers))
        except Uninspectable as cause:
            self.failure = cause
            # It is refused either way, but the log should tell of a leak where there is one.
            with suppress(Uninspectable):
                self.hits = scanner.scan(body[:_SAMPLE])
        for hit in self.hits:
            hit.where = "body"

    def redact(self, body: bytes, hits: list[Hit]) -> bytes | None:
        """None if it cannot be done without breaking the body."""
        names = codings_in(self._encoding)
        if not names:
            return redact_body(body, hits, self._type)
        if len(names) > 1 or names[0] not in COMPRESSORS or not (content := self._unpacked(body)):
            return None
        wanted = {(hit.kind, hit.name, hit.text) for hit in hits}
        try:
            found = self._scanner.scan_body(content)
        except Uninspectable:
            return None
        inside = [hit for hit in found if (hit.kind, hit.name, hit.text) in wanted]
        redacted = redact_body(content, inside, self._type)
        return None if redacted is None else COMPRESSORS[names[0]](redacted)

    def _unpacked(self, body: bytes) -> bytes | None:
        content, decompressor = bytearray(), Decompressor(self._encoding)
        try:
            for piece in decompressor.feed(body):
                content += piece
                if len(content) > MAX_REDACTED:
                    return None
            decompressor.finish()
        except CompressionError:
            return None
        return bytes(content)
