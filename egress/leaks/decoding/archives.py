"""Unpacks compressed data in pieces of bounded size."""

import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import brotli

from egress.compression import CompressionError, Decompressor, codings_in, zstd
from egress.leaks.decoding.base_encodings import from_base64
from egress.leaks.hit import Uninspectable
from egress.leaks.work_limit import FREE_DECLARED, FREE_UNPACKED
from egress.policy.headers import Headers, header

PIECE = 256 * 1024
HEADER = 32
"""No more than this is needed to tell whether an archive starts somewhere."""
PROBE = 16
"""Most false starts fail within this many bytes, which spares setting up a scan for them."""
# The window's size and the start of the first block's header: one last block under any window
# but 16 bits, or the first of several under the usual windows of 22 and 24.
_BROTLI_FIRST = bytes.fromhex("13 15 17 19 1b 1d 1f 81 a1 b1 c1 d1 e1 f1 5b 5f 9b 9f") + bytes(
    window | block for window in (0x0B, 0x0F) for block in (0x00, 0x20, 0x40, 0x80, 0xA0, 0xC0)
)
MAX_WINDOW = 128 << 20
"""The memory that one decompressor may ask for. It is zstd's own default."""
_REPLAYED = 1 << 20
"""How much input is kept, to go through it again after a fault."""
_STRIDE = 128
_BROKEN = (zlib.error, zstd.ZstdError, lzma.LZMAError, brotli.error, OSError, EOFError)
_CODINGS = {"br": "brotli", "deflate": "zlib"}
_BASE64_TEXT = re.compile(rb"(?:[\w+/\r\n-]++|\\[nr/])*+")


class Archive:
    """One compressed stream or zip entry, unpacked as its bytes come.

    `unused` is None until its end, then the number of bytes fed that were not part of it.
    """

    unused: int | None = None
    compressed = True
    counts = True
    """Whether it counts towards the limit on nesting."""
    free = FREE_UNPACKED
    """What it may unpack to beyond the usual ratio."""

    def __init__(self, name: str, skip: int = 0) -> None:
        self.name = name
        self.broken = False
        self.salvaged = 0
        self._skip = skip

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Data that only looked like an archive ends it, with `broken` set."""
        skipped = min(self._skip, len(data))
        self._skip -= skipped
        try:
            yield from self._unpack(data[skipped:])
        except _BROKEN:
            self.broken, self.unused = True, self.unused or 0

    def _salvage(self, unpack: Callable[[bytes], Iterable[bytes]], data: bytes) -> Iterator[bytes]:
        """Goes through the data again a byte at a time, for the output before a fault."""
        for at in range(len(data)):
            self.salvaged += 1
            try:
                yield from unpack(data[at : at + 1])
            finally:
                ended = self.unused is not None
                self.unused = len(data) - at - 1
            if ended:
                return
            self.unused = None

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        raise NotImplementedError


class Deflate(Archive):
    def __init__(self, name: str, window_bits: int, skip: int = 0) -> None:
        super().__init__(name, skip)
        self._state = zlib.decompressobj(window_bits)

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        while True:
            before = self._state.copy()
            try:
                piece = self._state.decompress(data, PIECE)
            except zlib.error:
                # An error discards the output, which a receiver could still read.
                self._state = before
                yield from self._up_to_the_fault(data)
                raise
            yield piece
            data = self._state.unconsumed_tail
            if self._state.eof:
                self.unused = len(self._state.unused_data)
            if self._state.eof or (not data and len(piece) < PIECE):
                return

    def _up_to_the_fault(self, data: bytes) -> Iterator[bytes]:
        for at in range(0, len(data), _STRIDE):
            before = self._state.copy()
            try:
                yield self._state.decompress(data[at : at + _STRIDE])
            except zlib.error:
                self._state = before
                yield from self._salvage(lambda byte: [self._state.decompress(byte)], data[at:])


class StoredZlib(Deflate):
    """zlib whose first block is not compressed, which tables of small numbers often pass for.

    That block is in plain view, so it is given again only if the stream proves to be one.
    """

    def __init__(self, first_block: int) -> None:
        super().__init__("zlib", 15)
        self._first_block = first_block
        self._withheld: bytes | None = b""

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        for piece in super()._unpack(data):
            if self._withheld is None:
                yield piece
                continue
            self._withheld += piece
            if len(self._withheld) > self._first_block or self._state.eof:
                yield self._withheld
                self._withheld = None


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _Restartable[State](Archive):
    """An error discards a decompressor's output, which a receiver could still read.

    These cannot be copied as zlib's can, so a new one is led up to the fault.
    """

    def __init__(self, name: str, start: Callable[[], State], skip: int = 0) -> None:
        super().__init__(name, skip)
        self._start = start
        self._state = start()
        self._before = bytearray()

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from self._process(data)
        except _BROKEN as error:
            if "memory" in str(error).lower():
                why = f"its {self.name} data needs over {MAX_WINDOW >> 20} MiB of memory to unpack"
                raise Uninspectable(why) from None
            if len(self._before) > _REPLAYED:
                raise
            self._state = self._start()
            yield from self._process(bytes(self._before))
            yield from self._salvage(self._process, data)
        if len(self._before) <= _REPLAYED:
            self._before += data

    def _process(self, data: bytes) -> Iterator[bytes]:
        raise NotImplementedError


class Buffered(_Restartable[_Decompressor]):
    """zstd, bzip2 and xz, whose decompressors keep the input that they have not used yet."""

    def _process(self, data: bytes) -> Iterator[bytes]:
        yield self._state.decompress(data, PIECE)
        while not self._state.eof and not self._state.needs_input:
            yield self._state.decompress(b"", PIECE)
        if self._state.eof:
            self.unused = len(self._state.unused_data)


class ZipLzma(Buffered):
    """A zip entry in LZMA (APPNOTE 5.8.8): a version, a length, five bytes of settings, data."""

    _HEAD = 9

    def __init__(self, skip: int) -> None:
        super().__init__("zip", lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE, MAX_WINDOW), skip)
        self._head = b""

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        if missing := self._HEAD - len(self._head):
            self._head, data = self._head + data[:missing], data[missing:]
            if len(self._head) < self._HEAD:
                return
            # As a .lzma file begins, with no length: the one in the zip's header could lie.
            yield from super()._unpack(self._head[4:] + b"\xff" * 8)
        yield from super()._unpack(data)


class Brotli(_Restartable[brotli.Decompressor]):
    """It has no magic number, so it is tried where a body or an encoded segment begins.

    Bytes after its end are an error too.
    """

    def __init__(self) -> None:
        super().__init__("brotli", brotli.Decompressor)

    @staticmethod
    def may_start(data: bytes) -> bool:
        """Whether it opens as compressors open a stream (RFC 7932, sections 9.1 and 9.2)."""
        if len(data) < PROBE or data[0] not in _BROTLI_FIRST or data[:HEADER].isascii():
            return False
        try:
            brotli.Decompressor().process(data[: PROBE - 1], output_buffer_limit=PIECE)
        except brotli.error:
            return False
        return True

    def _process(self, data: bytes) -> Iterator[bytes]:
        while piece := self._state.process(data, output_buffer_limit=PIECE):
            yield piece
            if self._state.is_finished():
                break
            data = b""
        if self._state.is_finished():
            self.unused = 0


class Stored(Archive):
    """A zip entry that is not compressed, set apart from the name that runs into it."""

    compressed = False

    def __init__(self, skip: int, size: int) -> None:
        super().__init__("zip", skip)
        self._left = size

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        yield data[: self._left]
        if len(data) >= self._left:
            self.unused = len(data) - self._left
        self._left -= len(data)


class Base64(Archive):
    """Follows an archive in base64 from one chunk of a stream to the next."""

    compressed = counts = False

    def __init__(self) -> None:
        super().__init__("base64")
        self._rest = b""

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        data = self._rest + data
        match = _BASE64_TEXT.match(data)
        end = match.end() if match else 0
        text = data[:end].replace(b"\\n", b"").replace(b"\\r", b"").translate(None, b"\\\r\n")
        if data[end:] in (b"", b"\\"):
            whole = len(text) // 4 * 4
            text, self._rest = text[:whole], text[whole:] + data[end:]
        else:
            self.unused = len(data) - end
        yield from_base64(text)


class Declared(Archive):
    """A body's Content-Encoding. The receiver will undo it, so failing to is a refusal."""

    counts = False
    free = FREE_DECLARED

    def __init__(self, encoding: str) -> None:
        super().__init__("+".join(_CODINGS.get(each, each) for each in codings_in(encoding)[::-1]))
        try:
            self._state = Decompressor(encoding)
        except CompressionError as cause:
            raise Uninspectable(str(cause)) from None

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from self._state.feed(data)
        except CompressionError as cause:
            raise Uninspectable(f"{cause}, though its Content-Encoding says so") from None


def content_encoding(headers: Headers) -> str:
    return (header(headers, b"content-encoding") or b"").decode("latin-1")


def declared_in(headers: Headers) -> Declared | None:
    """Raises Uninspectable for a Content-Encoding that cannot be read."""
    return Declared(encoding) if codings_in(encoding := content_encoding(headers)) else None
