"""Replaces findings without breaking what holds them. Where it cannot, it returns None."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable

import brotli

from egress.leaks.decoding.decoded import is_text
from egress.leaks.hit import Hit

MARK = b"[REDACTED]"
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=1),
}
_ARCHIVES = {"gzip", "zlib", "brotli", "zstd", "zip", "bzip2", "xz"}
_BOUNDARY = re.compile(rb'(?i)boundary="?([^";\s]+)')
_STRUCTURE = re.compile(rb'[&=\r\n]|(?<!\\)"')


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
        parts += data[done:start], mark or MARK.ljust(end - start, b"*")[: end - start]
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


def redact_body(body: bytes, hits: list[Hit], content_type: bytes) -> bytes | None:
    if not all(map(is_reachable, hits)):
        return None
    redacted = overwrite(body, hits, MARK if is_text(body) else None)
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
