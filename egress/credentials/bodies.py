"""The two ways in which a response's body passes: as it was sent, or unpacked and scrubbed.

Both give their output as it becomes ready. An empty part marks a stretch of work, after which
the caller should let other requests have a turn.
"""

import struct
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from egress.compression import CompressionError, Decompressor
from egress.credentials.scrubber import Scrubber, Scrubbing
from egress.policy.decision import Reason, refuse

MOST_UNCHECKED = 4 * 2**20
"""Compressed bytes that may wait for what they unpack to. A block of zstd has 128 KiB."""
MOST_CHECKED = 256 * 2**10
"""An echo is short. Of a long download that is compressed unlabelled, only this much is read."""

_MAGIC_NUMBERS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5": "zstd",
    b"\x78\x01": "deflate",
    b"\x78\x5e": "deflate",
    b"\x78\x9c": "deflate",
    b"\x78\xda": "deflate",
}
_FLUSHED = b"\0\0\xff\xff"  # How deflate ends a part that the reader is to get at once.
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"


class HoldsCredential(Exception):
    """The body cannot pass as it was sent."""


class Unlabelled:
    """Checks a body that is compressed and does not say so. It cannot be scrubbed, only withheld.

    The start of such a body is held until it is checked. Other bodies pass at once.
    """

    def __init__(self, scrubbing: Scrubbing) -> None:
        self._scrubbing = scrubbing
        self._held = bytearray()
        self._plain = bytearray()
        self._decoder: Decompressor | None = None
        self._passed = False

    def feed(self, chunk: bytes) -> bytes:
        if self._passed:
            return chunk
        self._held += chunk
        if self._decoder is None:
            chunk = bytes(self._held)
            if len(chunk) < 2 and any(start.startswith(chunk) for start in _MAGIC_NUMBERS):
                return b""
            if chunk[:2] not in _MAGIC_NUMBERS:
                return self.finish()
            self._decoder = Decompressor(_MAGIC_NUMBERS[chunk[:2]])
        with suppress(CompressionError):
            for part in self._decoder.feed(chunk):
                self._plain += part
                if len(self._plain) >= MOST_CHECKED:
                    break
            if max(len(self._plain), len(self._held)) < MOST_CHECKED:
                return b""
        return self.finish()

    def finish(self) -> bytes:
        held, plain = bytes(self._held), bytes(self._plain)
        if plain and self._scrubbing.scrub(plain) != plain:
            message = "the response holds a credential, in compressed data that cannot be rewritten"
            raise refuse(Reason.UNINSPECTABLE, message)
        self._held.clear()
        self._plain.clear()
        self._passed, self._decoder = True, None
        return held


class Scrubbed:
    """A body with its encoding undone, and dummies in place of real credentials."""

    def __init__(
        self, codings: Sequence[str], scrubber: Scrubber | None, unlabelled: Unlabelled | None
    ) -> None:
        self._decoder = Decompressor(", ".join(codings)) if codings else None
        self._scrubber = scrubber
        self._unlabelled = unlabelled

    @property
    def holds_binary(self) -> bool:
        return bool(self._scrubber and self._scrubber.holds_binary)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for part in self._decoder.feed(chunk) if self._decoder else (chunk,):
            if self._unlabelled:
                part = self._unlabelled.feed(part)
            yield self._scrubber.feed(part) if self._scrubber else part

    def pause(self) -> Iterator[bytes]:
        if self._scrubber:
            yield self._scrubber.pause()

    def finish(self) -> Iterator[bytes]:
        if self._decoder:
            self._decoder.finish()
        rest = self._unlabelled.finish() if self._unlabelled else b""
        yield self._scrubber.feed(rest) + self._scrubber.finish() if self._scrubber else rest


class _Mark(NamedTuple):
    """A place in the body as sent, which may be passed once `plain` bytes are known to be clean."""

    sent: int
    plain: int
    at_end_of_member: bool


class Unchanged:
    """A body as it was sent. Each part passes once all that it unpacks to has been checked."""

    def __init__(
        self,
        codings: Sequence[str],
        scrubbing: Scrubbing,
        content_type: bytes | None,
        unlabelled: Unlabelled | None,
        may_repack: bool,
    ) -> None:
        self._decoder = Decompressor(", ".join(codings))
        self._unlabelled = unlabelled
        self._plain = scrubbing.scrubber(content_type)
        # A gzip header and a skippable frame of zstd hold text that is never unpacked.
        self._packed = scrubbing.scrubber(fixed=True) if codings else None
        self._in_blocks = "zstd" in codings
        self._repacker = _Repacker() if may_repack and list(codings) == ["gzip"] else None
        self._marks: deque[_Mark] = deque()
        self._waiting = bytearray()
        self._received = self._clean_sent = self._clean_plain = 0
        self.unpacked = 0
        self.may_change = False
        """Whether a credential is to be replaced where that can be done in the same encoding."""

    @property
    def holds_binary(self) -> bool:
        return self._plain.holds_binary

    @property
    def is_flushed(self) -> bool:
        """Whether the sender meant what has passed to be read now, and it can be continued."""
        return bool(self._repacker and self._repacker.is_flushed and self._clean_plain)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Raises HoldsCredential or CompressionError."""
        if not self._repacking:
            self._waiting += chunk
        if self._packed and not self._repacking:
            self._clean_sent += len(self._packed.feed(chunk)) + len(self._packed.pause())
        # zstd gives nothing of a block before its last byte, so only that byte shows its end.
        for part in (chunk[:-1], chunk[-1:]) if self._in_blocks else (chunk,):
            before = self.unpacked
            for piece in self._decoder.feed(part):
                self.unpacked += len(piece)
                piece = self._unlabelled.feed(piece) if self._unlabelled else piece
                yield self._checked(self._plain.feed(piece))
            self._mark(len(part), gave_more=self.unpacked > before)
        yield self._cleared()

    def pause(self) -> Iterator[bytes]:
        yield self._checked(self._plain.pause()) + self._cleared()

    def finish(self) -> Iterator[bytes]:
        """A body that is cut short passes too: it may be a range, and the client can tell."""
        rest = self._unlabelled.finish() if self._unlabelled else b""
        yield self._checked(self._plain.feed(rest) + self._plain.finish())
        if self._repacker and self._repacking:
            self._decoder.finish()
            yield self._repacker.finish()
        else:
            yield self.unchecked_rest()

    def unchecked_rest(self) -> bytes:
        """What still waits, searched only as it stands."""
        self._plain.finish()
        if self._packed:
            self._packed.finish()
        self._check_packed()
        rest, self._waiting = bytes(self._waiting), bytearray()
        return rest

    @property
    def _repacking(self) -> bool:
        return self._plain.changed

    def _mark(self, size: int, gave_more: bool) -> None:
        start, self._received = self._received, self._received + size
        complete = self._decoder.complete
        if complete or not self._in_blocks or (gave_more and size == 1):
            self._marks.append(_Mark(self._received, self.unpacked, complete))
        elif gave_more:
            self._marks.append(_Mark(start, self.unpacked, False))

    def _checked(self, clean: bytes) -> bytes:
        self._clean_plain += len(clean)
        if self._repacker and not self._repacker.add(clean):
            self._repacker = None
        if not self._repacking:
            return b""
        if not (self.may_change and self._repacker and self._repacker.can_continue):
            raise HoldsCredential
        return self._repacker.pack()

    def _check_packed(self) -> None:
        if self._repacking or (self._packed and self._packed.changed):
            raise HoldsCredential

    def _cleared(self) -> bytes:
        if self._repacking:
            self._marks.clear()
            return b""
        self._check_packed()
        clean_sent = self._clean_sent if self._packed else self._received
        marks, last = self._marks, None
        while marks and marks[0].plain <= self._clean_plain and marks[0].sent <= clean_sent:
            last = marks.popleft()
        if last is None:
            if len(self._waiting) > MOST_UNCHECKED:
                self._marks.clear()
                self._repacker, last = None, _Mark(clean_sent, 0, False)
            else:
                return b""
        size = max(0, len(self._waiting) - (self._received - last.sent))
        cleared = bytes(self._waiting[:size])
        del self._waiting[:size]
        if self._repacker:
            self._repacker.passed(cleared, last)
        return cleared


class _Repacker:
    """Continues a gzip stream that the client has begun to read, from where it was flushed."""

    def __init__(self) -> None:
        self._plain = bytearray()
        """Scrubbed, and not covered by what has passed."""
        self._covered = self._size = self._checksum = 0
        self._in_a_member = False
        self._end = b""
        self._deflate: zlib._Compress | None = None

    @property
    def is_flushed(self) -> bool:
        return self._in_a_member and self._end == _FLUSHED

    @property
    def can_continue(self) -> bool:
        return self.is_flushed or not self._in_a_member

    def add(self, plain: bytes) -> bool:
        """False once too much waits for this to be a stream of events."""
        self._plain += plain
        return len(self._plain) <= MOST_UNCHECKED

    def passed(self, sent: bytes, mark: _Mark) -> None:
        self._take(mark.plain - self._covered)
        self._covered, self._end = mark.plain, (self._end + sent[-4:])[-4:]
        self._in_a_member = not mark.at_end_of_member
        if mark.at_end_of_member:
            self._size = self._checksum = 0

    def pack(self) -> bytes:
        start = b"" if self._deflate or self._in_a_member else _GZIP_HEADER
        deflate = self._deflate = self._deflate or zlib.compressobj(wbits=-zlib.MAX_WBITS)
        packed = deflate.compress(self._take(len(self._plain)))
        return start + packed + deflate.flush(zlib.Z_SYNC_FLUSH)

    def finish(self) -> bytes:
        assert self._deflate
        return self._deflate.flush() + struct.pack("<II", self._checksum, self._size % 2**32)

    def _take(self, size: int) -> bytes:
        plain = bytes(self._plain[:size])
        del self._plain[:size]
        self._size += len(plain)
        self._checksum = zlib.crc32(plain, self._checksum)
        return plain
