"""Undoes a Content-Encoding as it streams, in pieces of bounded size whatever the ratio."""

import re
import sys
import zlib
from collections.abc import Callable, Iterator

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

PIECE = 256 * 1024
"""The most that is unpacked at once, so that a compression bomb costs time but no memory."""
MOST_LAYERS = 3
"""Honest senders use one encoding, or two by mistake. Each layer multiplies the work."""


class CompressionError(Exception):
    """The encoding is unknown, or the data is not in it. The message never quotes the data."""


class _Zlib:
    """gzip, with any number of members; or deflate, which some servers send without its header."""

    def __init__(self, gzip: bool) -> None:
        self._gzip = gzip
        self._start = b""
        self._stream: zlib._Decompress | None = None

    @property
    def complete(self) -> bool:
        return self._stream.eof if self._stream else not self._start

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._stream is None:
            data = self._start = self._start + data
            if len(data) < 2:
                return
            self._stream = zlib.decompressobj(self._window(data))
            self._start = b""
        while True:
            if self._stream.eof:
                if not data:
                    return
                if not self._gzip:
                    raise zlib.error
                self._stream = zlib.decompressobj(self._window(data))
            piece = self._stream.decompress(data, PIECE)
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if piece:
                yield piece
            if not data and len(piece) < PIECE:
                return

    def _window(self, start: bytes) -> int:
        if self._gzip:
            return 16 + zlib.MAX_WBITS
        has_header = start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0  # RFC 1950
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


class BrotliStream:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()
        self.complete = True

    def feed(self, data: bytes) -> Iterator[bytes]:
        while piece := self._stream.process(data, output_buffer_limit=PIECE):
            yield piece
            if self._stream.is_finished():
                break
            data = b""
        self.complete = self._stream.is_finished()


class _Zstd:
    def __init__(self) -> None:
        self._stream: zstd.ZstdDecompressor | None = None

    @property
    def complete(self) -> bool:
        return self._stream is None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or (self._stream and not self._stream.needs_input):
            # RFC 9659 holds HTTP to a window of 8 MB.
            self._stream = self._stream or zstd.ZstdDecompressor(
                options={zstd.DecompressionParameter.window_log_max: 23}
            )
            piece, data = self._stream.decompress(data, PIECE), b""
            if self._stream.eof:
                data, self._stream = self._stream.unused_data, None
            if piece:
                yield piece


_LAYERS: dict[str, Callable[[], _Zlib | BrotliStream | _Zstd]] = {
    "gzip": lambda: _Zlib(gzip=True),
    "x-gzip": lambda: _Zlib(gzip=True),
    "deflate": lambda: _Zlib(gzip=False),
    "br": BrotliStream,
    "zstd": _Zstd,
}
READABLE = frozenset({*_LAYERS, "identity"})
# At a member's end the libraries copy all unread input, so many tiny members need small slices.
_SLICE = 16 * 1024
# Clients, servers and object stores put these in Content-Encoding, and send the body as it is.
_NO_CODING = re.compile(
    r"|identity|(?:aws-)?chunked|none|null|false|no|off|raw|binary|[78]-?bit|base64|plain|text"
    r"|amz-1\.0"
    r"|\w+/(?!.*(?:zip|zstd|compress))[\w.+-]+"
    r"|(?:charset=)?(?:utf-?8|(?:us-)?ascii|iso-?8859-\d+|latin-?1|(?:windows-|cp)125\d)"
)


def codings_in(header: str) -> list[str]:
    """The names in a Content-Encoding that change the body's bytes."""
    names = (name.strip() for name in header.lower().split(","))
    return [name.replace("x-gzip", "gzip") for name in names if not _NO_CODING.fullmatch(name)]


class Decompressor:
    """Undoes every layer of one body's Content-Encoding. Raises CompressionError."""

    def __init__(self, encoding: str) -> None:
        names = codings_in(encoding)
        if len(names) > MOST_LAYERS:
            raise CompressionError(f"its Content-Encoding has more than {MOST_LAYERS} layers")
        if not READABLE.issuperset(names):
            raise CompressionError("its Content-Encoding is not gzip, deflate, br or zstd")
        self._layers = [(name, _LAYERS[name]()) for name in reversed(names)]

    @property
    def complete(self) -> bool:
        return all(layer.complete for _, layer in self._layers)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """What the chunk unpacks to. It must be read to its end before the next call."""
        return self._through(0, chunk)

    def finish(self) -> None:
        for name, layer in self._layers:
            if not layer.complete:
                raise CompressionError(f"its {name} data is cut short")

    def _through(self, depth: int, data: bytes) -> Iterator[bytes]:
        if depth == len(self._layers):
            if data:
                yield data
            return
        name, layer = self._layers[depth]
        try:
            for start in range(0, len(data), _SLICE):
                for piece in layer.feed(data[start : start + _SLICE]):
                    yield from self._through(depth + 1, piece)
        except (zlib.error, brotli.error, zstd.ZstdError):
            raise CompressionError(f"it is not valid {name} data") from None
