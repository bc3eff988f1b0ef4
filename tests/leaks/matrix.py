"""Every secret, in every place, under every disguise: shared with the end-to-end tests."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from urllib.parse import quote_from_bytes

import brotli

from egress.compression import zstd

FILLER = b"nothing to see in this line of the notes\n" * 4


def padded(data):
    """Enough around it that a compressor really compresses."""
    return FILLER + data + b"\n" + FILLER


def zipped(data, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("readme"), b"first", method)
        archive.writestr(zipfile.ZipInfo("credentials"), data, method)
    return buffer.getvalue()


def tarred(data):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        entry = tarfile.TarInfo("notes")
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue().rstrip(b"\0") + bytes(8)


def each_byte(template):
    return lambda data: b"".join(template % byte for byte in data)


def between(gap):
    return lambda data: gap.join(bytes([byte]) for byte in data)


def wrapped(width, newline):
    return lambda data: newline.join(re.findall(b".{1,%d}" % width, base64.b64encode(data)))


ENCODINGS = {
    "base64": base64.b64encode,
    "base64 +1": lambda data: base64.b64encode(b"=" + data + b";"),
    "base64 +2": lambda data: base64.b64encode(b"k=" + data + b";"),
    "base64url": lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    "base64 wrapped": wrapped(20, b"\r\n"),
    "base32": base64.b32encode,
    "base32 lower +1": lambda data: base64.b32encode(b"=" + data).lower().rstrip(b"="),
    "hex": each_byte(b"%02x"),
    "hex spaced": each_byte(b"%02X "),
    "percent": each_byte(b"%%%02X"),
    "json": each_byte(b"\\u%04x"),
    "html": each_byte(b"&#%d;"),
    "html hex": each_byte(b"&#x%x;"),
    "utf-16le": lambda data: data.decode("latin-1").encode("utf-16"),
    "utf-16be": lambda data: data.decode("latin-1").encode("utf-16-be"),
    "gzip": lambda data: gzip.compress(padded(data), mtime=0),
    "zlib": lambda data: zlib.compress(padded(data)),
    "brotli": lambda data: brotli.compress(padded(data)),
    "zstd": lambda data: zstd.compress(padded(data)),
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(padded(data), preset=0),
    "zip": zipped,
    "zip stored": lambda data: zipped(data, zipfile.ZIP_STORED),
    "tar": tarred,
}
DISGUISES = {
    "reversed": lambda data: data[::-1],
    "upper": bytes.upper,
    "lower": bytes.lower,
    "spaced": between(b" "),
    "dashed": between(b"-"),
    "dotted": between(b"."),
}
"""These hide known values only."""

NESTABLE = (
    *("base64", "base32", "hex", "percent", "json", "html"),
    *("gzip", "zlib", "brotli", "zstd", "zip"),
)


def chains(known, triples):
    """From the inside out: each alone, every pair, and a seeded choice of triples."""
    yield ()
    yield from ((name,) for name in ENCODINGS)
    yield from ((name, "base64") for name in ("utf-16le", "tar"))
    yield from (("tar", "gzip"), ("tar", "gzip", "base64"), ("tar", "zstd", "zip"))
    if known:
        yield from ((name,) for name in DISGUISES)
        yield from ((name, outer) for name in DISGUISES for outer in ("base64", "gzip"))
    yield from ((inner, outer) for inner in NESTABLE for outer in NESTABLE)
    every = [(a, b, c) for a in NESTABLE for b in NESTABLE for c in NESTABLE]
    yield from random.Random(3).sample(every, min(triples, len(every)))


def under(chain, data):
    for name in chain:
        data = (ENCODINGS | DISGUISES)[name](data)
    return data


@dataclass
class Message:
    """What to send, in terms that suit both the inspector and a real client."""

    label: str = ""
    method: str = "POST"
    path: str = "/notes"
    query: str = ""
    headers: tuple = ()
    body: bytes = b""
    trailers: tuple = ()
    message: bytes | None = None
    question: str = ""


def _if(allowed, longest, build):
    pattern = re.compile(allowed)
    return lambda data: build(data) if len(data) <= longest and pattern.fullmatch(data) else None


def _labels(data):
    return ".".join(re.findall(".{1,25}", data.decode()))


def _typed(content_type, body):
    return Message(headers=((b"Content-Type", content_type),), body=body)


def _multipart(data):
    head = b'--b0undary\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n'
    return _typed(b"multipart/form-data; boundary=b0undary", head + data + b"\r\n--b0undary--\r\n")


_LABEL, _WORD, _TEXT = rb"[A-Za-z0-9][\w-]*", rb"[\w%.+-]+", rb"[!-~][ -~]*"
PLACES = {
    "host": _if(_LABEL, 200, lambda data: Message(label=_labels(data))),
    "dns": _if(_LABEL, 200, lambda data: Message(question=_labels(data))),
    "method": _if(_WORD, 200, lambda data: Message(method=data.decode())),
    "path": lambda data: Message(path="/notes/" + quote_from_bytes(data, "")),
    "query": lambda data: Message(query="page=2&q=" + quote_from_bytes(data, "")),
    "header name": _if(_WORD, 4000, lambda data: Message(headers=((b"X-" + data, b"1"),))),
    "header": _if(_TEXT, 8000, lambda data: Message(headers=((b"X-Note", data.strip()),))),
    "cookie": lambda data: Message(
        headers=((b"Cookie", b"theme=dark; n=" + quote_from_bytes(data).encode()),)
    ),
    "trailer": _if(_TEXT, 8000, lambda d: Message(body=b"ok", trailers=((b"X-Sum", d.strip()),))),
    "raw body": lambda data: _typed(b"application/octet-stream", data),
    "form": lambda data: _typed(
        b"application/x-www-form-urlencoded", b"a=1&text=" + quote_from_bytes(data).encode()
    ),
    "json": _if(
        rb"[\0-\x7f]+",
        10**6,
        lambda data: _typed(
            b"application/json", json.dumps({"text": "see\n" + data.decode() + "\nok"}).encode()
        ),
    ),
    "multipart": _multipart,
    "websocket": lambda data: Message(message=data),
}


def cells(secret, known, triples):
    """Those that can be sent, as (place, chain, Message)."""
    for chain in chains(known, triples):
        data = under(chain, secret)
        for place, build in PLACES.items():
            if (len(data) < 6000 or place == "raw body") and (message := build(data)):
                yield place, chain, message
