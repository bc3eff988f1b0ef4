"""Scans data that comes in chunks, and the archives in it, in bounded memory."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from egress.leaks.decoding.archives import HEADER, Archive, Brotli, find_archives
from egress.leaks.hit import Hit, Uninspectable, check_count
from egress.leaks.work_limit import MAX_ARCHIVES, MAX_RATIO, WorkLimit

CONTEXT = 8 * 1024
"""How much of what came before is scanned again with each chunk."""
_SLICE = 16 * 1024
_BATCH = 256 * 1024
_MAX_OPEN = 16
_MAX_GUESSES = 256
"""With those that have given nothing yet, and may not be streams at all."""
_EDGE = 64
_IN_MEMBERS = ("gzip", "bzip2", "xz", "zstd")
"""Streams of these that follow one another are one file, under one limit."""
_LONGEST_PERIOD = 2048
_SAMPLE = CONTEXT + 2 * _LONGEST_PERIOD
_ATTEMPT = 1024
"""What starting a decompressor costs, in bytes that could be scanned in that time."""
_FALSE_START = 128
"""Of a magic number that fails at once. Numbers near 376 have zlib's at every few bytes."""
_SALVAGING = 32
"""What each byte costs that is unpacked on its own, in the same measure."""


class Depth(Struct, frozen=True):
    layers: int = 0
    archives: int = 0
    flattened: bool = False


Window = Callable[[bytes, Depth, WorkLimit], tuple[list[Hit], bool]]


class ChunkScanner:
    """A stream of bytes. The places of its hits count from its start, and a hit may repeat."""

    def __init__(
        self, window: Window, depth: Depth, work: WorkLimit, declared: Archive | None = None
    ) -> None:
        """`declared` is what the stream is said to be, by its Content-Encoding."""
        self._window, self._depth, self.work = window, depth, work
        self.unpacker = Unpacker(window, depth, work)
        self._declared = declared
        self.context = b""
        self.size = 0
        self._start = 0

    def restart(self) -> None:
        """What comes next is a message of its own."""
        self._start = self.size
        self.unpacker.drop_guesses()

    def feed(self, chunk: bytes, last: bool = False) -> list[Hit]:
        data, base = self.context + chunk, self.size - len(self.context)
        hits, packed = self._look(data) if chunk else ([], False)
        for hit in hits:
            hit.start += base
            hit.end += base
        if chunk and self.size == self._start:
            if self._declared:
                self.unpacker.open(self._declared, 0)
            elif Brotli.may_start(chunk):
                self.unpacker.open(Brotli(), self.size, exclusive=False)
        hits += self.unpacker.feed(data, base, len(chunk), last=last, search=packed)
        self.size += len(chunk)
        for hit in hits:
            hit.among = max(hit.among, self.size if self._depth.archives else len(data))
        self.context = data[-CONTEXT:]
        return hits

    def _look(self, data: bytes) -> tuple[list[Hit], bool]:
        """What only repeats, as a bomb or a blank page does, holds no more than its start."""
        if len(data) > 2 * _SAMPLE and _only_repeats(data):
            hits, packed = self._window(data[:_SAMPLE], self._depth, self.work)
            if not (hits or packed):
                return hits, packed
        return self._window(data, self._depth, self.work)


def _only_repeats(data: bytes) -> bool:
    period = data.find(data[:_LONGEST_PERIOD], 1, 2 * _LONGEST_PERIOD)
    return period > 0 and data.startswith(memoryview(data)[period:])


class _Opened(Struct):
    archive: Archive
    start: int
    position: int
    content: ChunkScanner
    left: int
    """How much more it may unpack to."""

    @property
    def is_sure(self) -> bool:
        """Other data can pass for the start of zlib or brotli, but hardly for a whole stream."""
        return self.archive.name not in ("zlib", "brotli") or not self.archive.counts


class Unpacker:
    """The archives of one stream. A hit inside one is placed at all of the archive."""

    def __init__(self, window: Window, depth: Depth, work: WorkLimit) -> None:
        self._window, self._depth, self._work = window, depth, work
        self._latest: _Opened | None = None
        self._open: list[_Opened] = []
        self._searched = 0

    @property
    def contents(self) -> list[ChunkScanner]:
        """Those that have begun and not ended."""
        return [each.content for each in self._open if each.is_sure or each.content.size]

    def open(self, archive: Archive, start: int, exclusive: bool = True) -> None:
        self._work.decode(_ATTEMPT)
        depth = replace(self._depth, archives=self._depth.archives + archive.counts)
        content = ChunkScanner(self._window, depth, self._work)
        opened, before = _Opened(archive, start, start, content, archive.free), self._latest
        if before and before.position == start and before.archive.name == archive.name:
            opened.left = before.left
        if archive.name in _IN_MEMBERS:
            self._latest = opened
        self._open.append(opened)
        if archive.compressed and not (self._depth.layers or isinstance(archive, Brotli)):
            self._work.off_loop = True
        if exclusive:
            self._searched = start + 1

    def drop_guesses(self) -> None:
        self._open = [each for each in self._open if not isinstance(each.archive, Brotli)]

    def attempt(self, archive: Archive, data: bytes) -> list[Hit]:
        self.open(archive, 0)
        return self.feed(data, 0, len(data), last=True, search=False)

    def feed(self, data: bytes, base: int, new: int, last: bool, search: bool = True) -> list[Hit]:
        """`data` begins at `base` in the stream, and ends with `new` bytes not fed before."""
        hits: list[Hit] = []
        for opened in list(self._open):
            hits += self._advance(opened, data, base, last)
        if search:
            start = max(self._searched - base, len(data) - new - HEADER, 0)
            for at, archive in find_archives(data, start, wrapped=not last):
                if archive is None:
                    self._work.decode(_FALSE_START)
                    continue
                self.open(archive, base + at)
                hits += self._advance(self._open[-1], data, base, last)
                check_count(len(hits))
                if len(self.contents) > _MAX_OPEN or len(self._open) > _MAX_GUESSES:
                    raise Uninspectable(f"more than {_MAX_OPEN} compressed streams overlap in it")
        return hits

    def _advance(self, opened: _Opened, data: bytes, base: int, last: bool) -> list[Hit]:
        archive, batch = opened.archive, bytearray()
        found: dict[object, Hit] = {}
        while archive.unused is None and opened.position < base + len(data):
            packed = data[opened.position - base : opened.position - base + _SLICE]
            for piece in archive.feed(packed):
                if archive.compressed:
                    self._count(opened, len(piece))
                batch += piece
                if len(batch) >= _BATCH:
                    hits = self._scan(opened, bytes(batch), last=False)
                    _gather(found, hits, opened.content.size)
                    batch.clear()
            used = len(packed) - (archive.unused or 0)
            opened.position += used
            opened.left += used * MAX_RATIO
            self._work.decode(archive.salvaged * _SALVAGING)
            if not archive.broken:
                account = self._work.decode if self._depth.archives else self._work.consume
                account(max(0, used))
        ended = last or archive.unused is not None
        if ended:
            self._open.remove(opened)
        if batch or opened.content.size:
            hits = self._scan(opened, bytes(batch), ended)
            _gather(found, hits, None if ended else opened.content.size)
        for hit in found.values():
            hit.start, hit.end = opened.start, opened.position
            hit.layers = (archive.name, *hit.layers)
        return list(found.values())

    def _count(self, opened: _Opened, size: int) -> None:
        opened.left -= size
        if opened.left < 0:
            raise Uninspectable(
                f"its {opened.archive.name} data unpacks to more than"
                f" {opened.archive.free >> 20} MiB plus {MAX_RATIO} times its size"
            )
        self._work.unpack(size)

    def _scan(self, opened: _Opened, content: bytes, last: bool) -> list[Hit]:
        archive = opened.archive
        if self._depth.archives + archive.counts <= MAX_ARCHIVES:
            return opened.content.feed(content, last)
        complete = archive.unused is not None and not archive.broken
        if complete or opened.is_sure:
            raise Uninspectable(f"it is compressed more than {MAX_ARCHIVES} layers deep")
        return []


def _gather(found: dict[object, Hit], hits: list[Hit], cut_at: int | None) -> None:
    """Keeps one hit for each thing found in an archive, however often it is there."""
    for hit in hits:
        # What a chunk's end cut short is seen whole with the next chunk.
        at_edge = cut_at is not None and hit.end > cut_at - _EDGE
        hit.may_go_on |= at_edge and hit.kind == "pattern"
        if not (hit.piece and at_edge):
            first = found.setdefault((hit.kind, hit.name, hit.piece, hit.text), hit)
            first.may_go_on &= hit.may_go_on
    check_count(len(found))
