"""What an origin's handlers take and give, and the paths that every origin serves."""

import gzip
import json
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import brotli

from egress.compression import zstd

COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstd.compress,
}


@dataclass
class Received:
    """One request. It is recorded when its head arrives, and `body` grows from then on."""

    origin: object = field(repr=False)
    version: str
    method: str
    target: str
    headers: list[tuple[str, str]]
    """With names in lower case. HTTP/2's `:authority` is given as `host`."""
    body: bytearray = field(default_factory=bytearray)
    size: int = 0
    trailers: list[tuple[str, str]] = field(default_factory=list)
    complete: bool = False
    messages: list[str | bytes] = field(default_factory=list)
    """Of a WebSocket."""
    controls: list[tuple[str, bytes]] = field(default_factory=list)
    """A WebSocket's pings, pongs and close, each with its payload or reason."""

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2]))

    @property
    def host(self):
        return (self.header("host") or "").partition(":")[0]

    def header(self, name):
        return next((value for key, value in self.headers if key == name.lower()), None)

    def add(self, data):
        self.size += len(data)
        if self.path != "/sink":
            self.body += data


@dataclass
class Reply:
    body: bytes | str | Iterable[bytes] = b""
    """Each item of an iterable is sent at once, as a chunk of its own."""
    status: int = 200
    headers: dict[str, str] | list[tuple[str, str]] = field(default_factory=dict)
    trailers: dict[str, str] = field(default_factory=dict)
    phrase: str = ""


class Reset(Exception):
    """Raised by a handler or its body, to drop the connection."""


def json_reply(value, status=200):
    return Reply(json.dumps(value), status, {"content-type": "application/json"})


def echo(request):
    """The request as JSON. `?encoding=gzip` compresses it, and `?drip=1` sends a byte a chunk."""
    seen = {
        "method": request.method,
        "target": request.target,
        "headers": dict(request.headers),
        "body": request.body.decode("latin-1"),
    }
    body = json.dumps(seen).encode()
    headers = {"content-type": "application/json"}
    if authorization := request.header("authorization"):
        headers["x-echo-authorization"] = authorization
    if encoding := request.query.get("encoding"):
        headers["content-encoding"] = encoding
        body = COMPRESSORS.get(encoding, bytes)(body)
    if "drip" in request.query:
        return Reply((body[at : at + 1] for at in range(len(body))), headers=headers)
    return Reply(body, headers=headers)


def events(request):
    """`?count=3&pause=0` server-sent events. With `&gated=1`, each waits for `origin.release()`."""

    def stream():
        for number in range(int(request.query.get("count", 3))):
            if number:
                time.sleep(float(request.query.get("pause", 0)))
                if "gated" in request.query:
                    request.origin.wait_for_release()
            yield b"data: %d\n\n" % number

    return Reply(stream(), headers={"content-type": "text/event-stream"})


def download(request):
    """`?size=N` bytes. `origin.sent` counts how far it has got."""
    size = int(request.query["size"])
    block = bytes(range(256)) * 1024
    blocks = (block[: size - at] for at in range(0, size, len(block)))
    return Reply(blocks, headers={"content-length": str(size)})


def reset(request):
    """Drops the connection, at once or `?after=N` bytes into the body."""
    if "after" not in request.query:
        raise Reset

    def stream():
        yield b"." * int(request.query["after"])
        raise Reset

    return Reply(stream())


def stall(request):
    """Answers only after `origin.release()`."""
    request.origin.wait_for_release()
    return Reply("ok")


def redirect(request):
    return Reply(status=302, headers={"location": request.query["to"]})


# A key that ends in `*` is a prefix. A WebSocket to any path echoes its messages.
ROUTES = {
    "/echo": echo,
    "/events": events,
    "/download": download,
    "/sink": lambda request: Reply(str(request.size)),  # Counts the body, and does not keep it.
    "/status": lambda request: Reply("from the origin", int(request.query["code"])),
    "/redirect": redirect,
    "/reset": reset,
    "/stall": stall,
    "*": lambda request: Reply("ok"),
}
