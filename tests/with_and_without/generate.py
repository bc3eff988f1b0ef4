"""Seeded, honest exchanges, in the many spellings that HTTP allows."""

import gzip
from dataclasses import dataclass

from tests.support.routes import COMPRESSORS

TARGETS = [
    *("/", "/a/b.txt", "/a?", "/a?x=1&x=2&y", "/a%20b/%c3%A9", "/a//b/./c/", "/a;v=1", "/a%2Fb"),
    *("/?q=a+b%26c", "/~me/@scope/a:b", "/a?next=/b?c", "/[1]/{x}?a[]=|"),
]
REQUEST_FIELDS = [
    [("Accept", "*/*")],
    [("Accept-Encoding", "gzip, deflate, br")],
    [("X-Twice", "1"), ("X-Between", "a"), ("X-Twice", "2")],
    [("X-Empty", "")],
    [("X_Underscore", 'a "quoted, value"; q=0.5')],
    [("X-Latin", "caf\xe9")],
    [("X-Long", "plain words " * 500 + "end")],
    [("Cookie", "a=1; b=two")],
    [("Range", "bytes=0-9,20-")],
    [("If-None-Match", 'W/"one", "two"')],
    [("Cache-Control", "no-cache"), ("Pragma", "no-cache")],
]
REQUEST_HOPS = [
    [("Connection", "Keep-Alive"), ("Keep-Alive", "timeout=5")],
    [("Connection", "X-Hop , keep-alive"), ("X-Hop", "for the next hop")],
    [("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c"), ("HTTP2-Settings", "AAMAAABk")],
    [("Connection", "upgrade"), ("Upgrade", "TLS/1.2")],
    [("Connection", "TE"), ("TE", "trailers, deflate")],
    [("Proxy-Connection", "keep-alive")],
    [("Connection", "Close")],
]
RESPONSE_FIELDS = [
    [("Set-Cookie", "a=1; Path=/"), ("X-Between", "a"), ("Set-Cookie", "b=2; HttpOnly")],
    [("ETag", '"abc"'), ("Last-Modified", "Tue, 15 Nov 1994 12:45:26 GMT")],
    [("Content-MD5", "Q2hlY2sgSW50ZWdyaXR5IQ=="), ("Content-Digest", "sha-256=:AAAA:")],
    [("X-Empty", "")],
    [("Content-Disposition", 'attachment; filename="caf\xc3\xa9.txt"')],
    [("Vary", "Accept"), ("Vary", "Origin")],
    [("Alt-Svc", 'h3=":443"')],
]
RESPONSE_HOPS = [
    [("Connection", "Close")],
    [("Connection", "x-hop, CLOSE"), ("X-Hop", "for the next hop")],
    [("Connection", "Keep-Alive"), ("Keep-Alive", "timeout=5, max=100")],
    [("Connection", "Upgrade"), ("Upgrade", "h2")],
]
STATUSES = [200, 200, 200, 201, 204, 206, 301, 302, 304, 307, 401, 404, 418, 429, 500, 503]
TYPES = ["text/plain", "application/json", "application/octet-stream", "text/event-stream"]


@dataclass
class Message:
    fields: list
    body: bytes | None
    trailers: list


@dataclass
class Case:
    method: str
    target: str
    request: Message
    status: int
    response: Message
    login: bool


def case(random):
    method = random.choice(["GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "PROPFIND"])
    request = _message(random, REQUEST_FIELDS, method in ("POST", "PUT", "PATCH", "PROPFIND"))
    status = random.choice(STATUSES)
    response = _message(random, RESPONSE_FIELDS, status not in (204, 304))
    if status == 206 and (size := len(response.body)):
        response.fields.append(("Content-Range", f"bytes 0-{size - 1}/{size}"))
    if status in (301, 302, 307):
        response.fields.append(("Location", random.choice(["/next?a=b", "https://other.test/"])))
    if method == "HEAD":
        response.trailers = []
    return Case(method, random.choice(TARGETS), request, status, response, random.random() < 0.3)


def _message(random, choices, has_body):
    fields = [field for group in random.sample(choices, random.randrange(5)) for field in group]
    if not has_body:
        return Message(fields, None, [])
    size = random.choice([0, 1, 100, 5000, 70_000, 300_000])
    body = random.choice([random.randbytes(size), (b"plain words\n" * size)[:size]])
    fields.append(("Content-Type", random.choice(TYPES)))
    if coding := random.choice([None, None, None, *COMPRESSORS]):
        fields.append(("Content-Encoding", coding))
        body = gzip.compress(body, mtime=0) if coding == "gzip" else COMPRESSORS[coding](body)
    return Message(fields, body, [("x-sum", "12")] if random.random() < 0.15 else [])


def http1(random, line, message, hops, *, framings, head_only=False):
    """Its bytes, and whether only the connection's end ends it."""
    fields, body = [*message.fields, *random.choice([[], [], *hops])], message.body
    framing = None if body is None else "chunks" if message.trailers else random.choice(framings)
    if framing == "chunks":
        fields.append(("Transfer-Encoding", random.choice(["chunked", "Chunked"])))
        body = _chunks(random, body, message.trailers)
    elif framing in ("length", "two lengths"):
        lengths = [("Content-Length", str(len(body)))] * (1 if framing == "length" else 2)
        fields[1:1] = lengths
    spell = random.choice([str, str.lower, str.upper])
    gap = random.choice([": ", ":", ":\t "])
    head = "".join(f"{spell(name)}{gap}{value}\r\n" for name, value in fields)
    sent = b"" if head_only or body is None else body
    return f"{line}\r\n{head}\r\n".encode("latin-1") + sent, framing == "closing" and not head_only


def _chunks(random, body, trailers):
    framed, at = b"", 0
    while at < len(body):
        part = body[at : at + random.choice([7, 4096, 100_000])]
        size = random.choice([b"%x", b"%X", b"0%x", b"%x;note=1"]) % len(part)
        framed, at = framed + b"%s\r\n%s\r\n" % (size, part), at + len(part)
    return framed + b"0\r\n%s\r\n" % "".join(f"{n}: {v}\r\n" for n, v in trailers).encode()
