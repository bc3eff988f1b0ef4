"""Replaces findings without breaking what holds them. Where it cannot, they are blocked."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable

import brotli
from msgspec.structs import replace

from egress.compression import CompressionError, Decompressor, codings_in
from egress.leaks.decoding.archives import content_encoding
from egress.leaks.decoding.decoded import is_text
from egress.leaks.head import NAMES, Field
from egress.leaks.hit import Hit, Uninspectable
from egress.leaks.scanner import Scanner
from egress.policy.headers import Headers, header
from egress.policy.request import Request

MAX_REDACTED = 16 << 20
"""A compressed body that unpacks to more is blocked instead."""

_MARK, _URL_MARK = b"[REDACTED]", b"REDACTED"
# Changing these would change where the request goes, or how it is read.
_FIXED = (*NAMES, "path", "header:host", "header:content-type", "header:content-encoding")
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=1),
}
_ARCHIVES = {"gzip", "zlib", "brotli", "zstd", "zip", "bzip2", "xz"}
_BOUNDARY = re.compile(rb'(?i)boundary="?([^";\s]+)')
_STRUCTURE = re.compile(rb'[&=\r\n]|(?<!\\)"')


def redact(
    scanner: Scanner, request: Request, body: bytes, fields: list[Field], hits: list[Hit]
) -> tuple[Request, bytes, list[Hit]]:
    """The request and its body without the hits; or as they were, and the hits in the way."""
    in_body = [hit for hit in hits if hit.where == "body"]
    in_head = [hit for hit in hits if hit.where != "body"]
    if stuck := [hit for hit in in_head if hit.where in _FIXED or not is_reachable(hit)]:
        return request, body, stuck
    redacted = _redact_body(scanner, request.headers, body, in_body) if in_body else body
    if redacted is None:
        return request, body, in_body
    chosen, headers, query = set(map(id, in_head)), list(request.headers), request.query
    for field in fields:
        due = [hit for hit in field.hits if id(hit) in chosen]
        if due and field.where == "query":
            query = overwrite(query.encode("latin-1"), due, _URL_MARK).decode("latin-1")
        elif due:
            name, value = headers[field.header]
            headers[field.header] = name, overwrite(value, due, _MARK)
    return replace(request, headers=tuple(headers), query=query), redacted, []


def _redact_body(scanner: Scanner, headers: Headers, body: bytes, hits: list[Hit]) -> bytes | None:
    """None if it cannot be done without breaking the body."""
    content_type = header(headers, b"content-type") or b""
    if not (codings := codings_in(content_encoding(headers))):
        return _redact_content(body, hits, content_type)
    if len(codings) > 1 or codings[0] not in _COMPRESSORS:
        return None
    unpacked, decompressor = bytearray(), Decompressor(codings[0])
    try:
        for piece in decompressor.feed(body):
            unpacked += piece
            if len(unpacked) > MAX_REDACTED:
                return None
        decompressor.finish()
        if not (content := bytes(unpacked)):
            return None
        found = scanner.scan_body(content)
    except (CompressionError, Uninspectable):
        return None
    wanted = {(hit.kind, hit.name, hit.text) for hit in hits}
    inside = [hit for hit in found if (hit.kind, hit.name, hit.text) in wanted]
    redacted = _redact_content(content, inside, content_type)
    return None if redacted is None else _COMPRESSORS[codings[0]](redacted)


def spans(hits: Iterable[Hit]) -> list[tuple[int, int]]:
    """In order, with those that overlap joined."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted((hit.start, hit.end) for hit in hits):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def overwrite(data: bytes, hits: list[Hit], mark: bytes | None) -> bytes:
    """With no mark, lengths are kept: binary formats count their bytes."""
    parts: list[bytes] = []
    done = 0
    for start, end in spans(hits):
        start = max(done, _escape_start(data, start))
        parts += data[done:start], mark or _MARK.ljust(end - start, b"*")[: end - start]
        done = end
    return b"".join([*parts, data[done:]])


def _escape_start(data: bytes, start: int) -> int:
    """An encoded segment can seem to begin inside an escape, as at the `n` of a newline's."""
    before = data[max(0, start - 64) : start]
    if (len(before) - len(before.rstrip(b"\\"))) % 2:
        return start - 1
    partial = re.search(rb"(?:%[0-9A-Fa-f]?|\\u[0-9A-Fa-f]{0,3})\Z", before[-5:])
    return start - len(partial[0]) if partial else start


def is_reachable(hit: Hit) -> bool:
    """An archive that is itself encoded as text goes as a whole. A bare one would be broken."""
    return not hit.layers or hit.layers[0] not in _ARCHIVES


def is_one_value(text: bytes) -> bool:
    """Whether replacing it is safe with no view of the document around it."""
    return not _STRUCTURE.search(text.rstrip(b"="))


def _redact_content(body: bytes, hits: list[Hit], content_type: bytes) -> bytes | None:
    if not all(map(is_reachable, hits)):
        return None
    redacted = overwrite(body, hits, _MARK if is_text(body) else None)
    return redacted if _shape(redacted, content_type) == _shape(body, content_type) else None


def _shape(body: bytes, content_type: bytes) -> object:
    """What a receiver needs to be the same: the fields, the parts, or being JSON."""
    if boundary := _BOUNDARY.search(content_type):
        return [b"\r\n\r\n" in part for part in body.split(b"--" + boundary[1])]
    if _is_json(body) or all(map(_is_json, body.splitlines())):
        return "json"
    return body.count(b"&") if b"urlencoded" in content_type.lower() else None


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
