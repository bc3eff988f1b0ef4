"""Recognises compressed data wherever it starts, and unpacks it in pieces of bounded size."""

import bz2
import lzma
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator

import brotli

from egress.compression import PIECE, BrotliStream, CompressionError, Decompressor, codings_in, zstd
from egress.leaks.decoding.base_encodings import from_base64
from egress.leaks.hit import Uninspectable
from egress.leaks.regexes import compiled
from egress.leaks.work_limit import FREE_DECLARED, FREE_UNPACKED
from egress.policy.headers import Headers, header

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

_MAGIC_NUMBERS = (
    rb"\x1f\x8b\x08|PK\x03\x04|\x28\xb5\x2f\xfd|BZh[1-9]1AY&SY|\xfd7zXZ\x00"
    # zlib's two bytes: in text `x^` is a power, so it needs a byte that is not text after it.
    rb"|\x78[\x01\x9c\xda]|\x78\x5e[ -~]{0,8}[\x00-\x08\x0e-\x1f\x80-\xc1]"
)
# Brotli has no magic number. This is how its compressor starts a short stream, after text or
# a byte order mark. It leaves out `ESC [` and a digit, with which terminals are given colours.
_BROTLI_START = rb"(?:(?:\x1f[\x00-\xff]|\x1b[^\[])[\x00-\x3f]|\x1b\[[\x00-\x2f])"
_BROTLI = rb"(?:[ -~\r\n]{6}|^[ -~\r\n]{1,5}|\x00{6}|\xff\xff|\xff\xfe|\xfe\xff)" + _BROTLI_START
_WRAPPED = rb"H4sI|UEsDB|KLUv/"  # gzip, zip and zstd in base64
MAY_BE_PACKED = b"|".join((_MAGIC_NUMBERS, _WRAPPED, _BROTLI_START))
"""Without the text before brotli, since counting that would halve the speed on all text."""

_MAGIC = compiled(b"|".join((_MAGIC_NUMBERS, _BROTLI)))
_ANY_MAGIC = compiled(b"|".join((_MAGIC_NUMBERS, _BROTLI, _WRAPPED)))
_PLAINLY_PACKED = compiled(_MAGIC_NUMBERS)
_ZIP_HEADER = struct.Struct("<4xHHH8xI4xHH")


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


class Buffered(_Restartable[zstd.ZstdDecompressor | bz2.BZ2Decompressor | lzma.LZMADecompressor]):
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


class Brotli(_Restartable[BrotliStream]):
    """It has no magic number, so it is tried where a body or an encoded segment begins.

    Bytes after its end are an error too.
    """

    def __init__(self) -> None:
        super().__init__("brotli", BrotliStream)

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
        yield from self._state.feed(data)
        if self._state.complete:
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


def is_packed(data: bytes) -> bool:
    """Whether it plainly holds compressed data, so that a short body may be a long scan."""
    return _PLAINLY_PACKED.search(data) is not None


def find_archives(data: bytes, start: int, wrapped: bool) -> Iterator[tuple[int, Archive | None]]:
    """None for a false start, which costs time too."""
    magic = _ANY_MAGIC if wrapped else _MAGIC
    failed: int | None = None
    while match := magic.search(data, start):
        at, end = match.span()
        start = at + 1
        if end - at > 3 and data[end - 3] in b"\x1b\x1f" and data[at] not in b"\x1f\xfd":
            at, start = end - 3, max(start, end - 3)
        # A PNG's pixels are not text, and a screenshot's unpack like a bomb.
        pixels = data[max(0, at - 4) : at] == b"IDAT"
        archive = None if pixels else _open(data[at : at + HEADER])
        yield at, archive
        if archive is None and failed is not None:
            start = max(start, _end_of_repeats(data, failed, at) - 2 * HEADER)
        failed = None if archive else at


def _end_of_repeats(data: bytes, first: int, second: int) -> int:
    """One colour, or one number, may look like a magic number. It fails the same way every time."""
    period = second - first
    if not 0 < period <= HEADER or not data.startswith(data[first : first + HEADER], second):
        return second
    match = re.compile(rb"(?s)(.{%d})\1*+" % period).match(data, first)
    return match.end() if match else second


def _open(head: bytes) -> Archive | None:
    match head[:2]:
        case b"\x1f\x8b":
            return Deflate("gzip", 31)
        case b"PK":
            return _zip_entry(head)
        case b"\x28\xb5":
            return Buffered("zstd", zstd.ZstdDecompressor)
        case b"BZ":
            return Buffered("bzip2", bz2.BZ2Decompressor)
        case b"\xfd7":
            return Buffered("xz", lambda: lzma.LZMADecompressor(memlimit=MAX_WINDOW))
        case b"H4" | b"UE" | b"KL":
            return Base64()
    if not head.startswith(b"x"):
        return Brotli() if Brotli.may_start(head) else None
    try:
        zlib.decompressobj().decompress(head[:PROBE])
    except zlib.error:
        return None
    # RFC 1951, sections 3.2.3 and 3.2.4.
    is_stored = len(head) > 2 and not head[2] & 0b110
    return StoredZlib(int.from_bytes(head[3:5], "little")) if is_stored else Deflate("zlib", 15)


def _zip_entry(head: bytes) -> Archive | None:
    """A local file header (APPNOTE 4.3.7). The directory at the end could lie, so it is unread."""
    if len(head) < _ZIP_HEADER.size:
        return None
    version, flags, method, size, name, extra = _ZIP_HEADER.unpack_from(head)
    skip = _ZIP_HEADER.size + name + extra
    if method == 8 and not flags & 1:
        return Deflate("zip", -15, skip)
    if method == 14 and not flags & 1:
        return ZipLzma(skip)
    # Programs that read zip files hold the four bytes too, followed by something else.
    if not (10 <= version <= 63 and 0 < name < 1024 and method < 100):
        return None
    if flags & 1:
        raise Uninspectable("it holds an encrypted zip file")
    if method == 0:
        return Stored(skip, size) if size else None
    if method in (12, 93, 95):  # bzip2, zstd and xz, which are found by their own magic numbers
        return None
    raise Uninspectable(f"it holds a zip file in compression method {method}, which cannot be read")
