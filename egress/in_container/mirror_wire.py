"""What the two ends of a mirror say to each other. Neither believes the other.

They take turns, and each turn closes with an END frame. An end reads the whole of a turn before
it answers, so that a full pipe cannot stop both.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

MAX_DEPTH = 128
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4096
"""Also of a link's target."""
MAX_ENTRIES = 1_000_000
MAX_LISTED_BYTES = 256 * 2**20
"""All paths and targets together."""
PIECE = 256 * 1024
DRAFT = b".egress-draft-5c1e07b2"
"""The name of a file until it is whole."""
GROUP_DIGEST = 16

_HEAD = struct.Struct("!BII")
_CHECK = struct.Struct("!I")
_ENTRY = struct.Struct("!BHqqQqH")
NUMBER = struct.Struct("!Q")
IDENTITY = struct.Struct("!16sQqq")
"""A folder's mark, inode and time of birth, and the time now."""
_ZEROS = bytes(PIECE)


class Damaged(Exception):
    """The transfer was cut, or is not what the other end should have said."""


class Frame(IntEnum):
    END = 0
    LIST = 1
    HASH = 2
    SEND = 3
    CHANGE = 4
    BYE = 5
    FOLDER = 6
    ENTRY = 7
    DATA = 8
    HOLE = 9
    SUM = 10
    FAILED = 11
    REMOVE = 12
    PUT = 13
    BROKEN = 14


FILE, FOLDER, LINK, SPECIAL, TOO_DEEP, TOO_LONG, TOO_MANY, UNREADABLE, ABSENT = range(9)
CARRIED = (FILE, FOLDER, LINK)


class Entry(NamedTuple):
    """What is at a path. Only a file has a size, times and an inode."""

    kind: int
    mode: int = 0
    size: int = 0
    mtime: int = 0
    inode: int = 0
    ctime: int = 0
    target: bytes = b""
    """For what is UNREADABLE, the reason."""


NOTHING = Entry(ABSENT)


def pack(path: bytes, entry: Entry) -> bytes:
    return _ENTRY.pack(*entry[:6], len(path)) + path + entry.target


def unpack(data: bytes) -> tuple[bytes, Entry]:
    """The path cannot lead out of a folder, unless through a link."""
    if len(data) < _ENTRY.size:
        raise Damaged("an entry is too short")
    kind, mode, size, mtime, inode, ctime, length = _ENTRY.unpack_from(data)
    path, target = data[_ENTRY.size : _ENTRY.size + length], data[_ENTRY.size + length :]
    names = path.split(b"/")
    for name in names:
        if name in (b"", b".", b"..", DRAFT) or len(name) > MAX_NAME_BYTES or b"\0" in name:
            raise Damaged("a path is not one in the workspace")
    spare = kind not in CARRIED  # What lies just past a limit is named, to be reported.
    if len(names) > MAX_DEPTH + spare or length > MAX_PATH_BYTES + spare * (MAX_NAME_BYTES + 1):
        raise Damaged("a path is too long")
    if kind > ABSENT or mode > 0o777 or size < 0 or (size and kind != FILE):
        raise Damaged("an entry is not a file, a folder or a link")
    longest = MAX_PATH_BYTES if kind in (LINK, UNREADABLE) else 0
    if len(target) > longest or b"\0" in target or (kind == LINK and not target):
        raise Damaged("a link has no valid target")
    return path, Entry(kind, mode, size, mtime, inode, ctime, target)


def group_of(path: bytes, groups: int) -> int:
    return zlib.crc32(path) % groups


def group_digests(entries: Mapping[bytes, Entry], groups: int) -> list[bytes]:
    """A listing is compared in groups of paths, and only the groups that differ are sent."""
    sums = [0] * groups
    for path, entry in entries.items():
        digest = hashlib.blake2s(pack(path, entry), digest_size=GROUP_DIGEST).digest()
        sums[group_of(path, groups)] ^= int.from_bytes(digest)
    return [each.to_bytes(GROUP_DIGEST) for each in sums]


def reason(error: OSError) -> bytes:
    return (error.strerror or "Unknown error").encode(errors="replace")


class Wire:
    """Frames over a pipe. Each one's checksum covers all that went before it."""

    def __init__(self, pieces: Iterator[bytes], write: Callable[[bytes], object]) -> None:
        self._pieces, self._write = pieces, write
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._sent = self._received = 0

    def send(self, frame: Frame, data: bytes = b"") -> None:
        self._sent = zlib.crc32(data, self._sent + 1)
        head = _HEAD.pack(frame, len(data), self._sent)
        # The head has a check of its own, or a damaged length would be waited for without end.
        self._outgoing += head + _CHECK.pack(zlib.crc32(head))
        self._outgoing += data
        if len(self._outgoing) >= PIECE or frame in (Frame.END, Frame.BYE, Frame.BROKEN):
            waiting, self._outgoing = bytes(self._outgoing), bytearray()
            try:
                self._write(waiting)
            except OSError as error:
                raise Damaged(f"the connection failed: {error.strerror or error}") from None

    def receive(self, *expected: Frame) -> tuple[int, bytes]:
        head = self._read(_HEAD.size + _CHECK.size)
        frame, length, check = _HEAD.unpack_from(head)
        if head[_HEAD.size :] != _CHECK.pack(zlib.crc32(head[: _HEAD.size])) or length > PIECE:
            raise Damaged("the transfer is damaged")
        data = self._read(length)
        self._received = zlib.crc32(data, self._received + 1)
        if check != self._received:
            raise Damaged("the transfer is damaged")
        if frame == Frame.BROKEN:
            raise Damaged(f"the other end said {data[:200].decode(errors='replace')!r}")
        if frame not in expected:
            raise Damaged("the transfer is out of order")
        return frame, data

    def until_end(self, *expected: Frame) -> Iterator[tuple[int, bytes]]:
        while (received := self.receive(Frame.END, *expected))[0] != Frame.END:
            yield received

    def send_content(self, file: int, size: int) -> bytes:
        """Gives the digest. An OSError is from the file, and the other end has been told of it."""
        digest = hashlib.sha256()
        try:
            for piece in pieces_of(file, size):
                digest.update(piece)
                if _ZEROS.startswith(piece):
                    self.send(Frame.HOLE, NUMBER.pack(len(piece)))
                else:
                    self.send(Frame.DATA, piece)
        except OSError as error:
            self.send(Frame.FAILED, reason(error))
            raise
        self.send(Frame.SUM, digest.digest())
        return digest.digest()

    def receive_content(self, file: int | None, size: int) -> bytes:
        """Gives the digest. Reads all of it even if it cannot be written, and raises only then."""
        digest, done, failure = hashlib.sha256(), 0, None
        while True:
            frame, data = self.receive(Frame.DATA, Frame.HOLE, Frame.SUM, Frame.FAILED)
            if frame == Frame.FAILED:
                raise NotRead(0, data.decode(errors="replace"))
            if frame == Frame.SUM:
                break
            piece = _ZEROS[: int.from_bytes(data[: NUMBER.size])] if frame == Frame.HOLE else data
            if len(piece) != min(PIECE, size - done) or not piece:
                raise Damaged("a file has not the length that it should")
            digest.update(piece)
            done += len(piece)
            try:
                if file is not None and not failure:
                    _write_at(file, piece, done, is_hole=frame == Frame.HOLE)
            except OSError as error:
                failure = error
        if (done, data) != (size, digest.digest()):
            raise Damaged("a file has not the length and the hash that it should")
        if failure:
            raise failure
        return data

    def _read(self, count: int) -> bytes:
        while len(self._incoming) < count:
            try:
                self._incoming += next(self._pieces)
            except StopIteration:
                raise Damaged("the transfer was cut short") from None
            except OSError as error:
                raise Damaged(f"the connection failed: {error.strerror or error}") from None
        data = bytes(self._incoming[:count])
        del self._incoming[:count]
        return data


class NotRead(OSError):
    """The sender could not read a file to its end."""


def pieces_of(file: int, size: int) -> Iterator[bytes]:
    for start in range(0, size, PIECE):
        piece = os.pread(file, min(PIECE, size - start), start)
        if len(piece) != min(PIECE, size - start):
            raise OSError(0, "It changed while it was being read")
        yield piece


def digest_of(file: int, size: int) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces_of(file, size):
        digest.update(piece)
    return digest.digest()


def _write_at(file: int, piece: bytes, end: int, *, is_hole: bool) -> None:
    if is_hole:
        os.ftruncate(file, end)
        return
    while piece:
        piece = piece[os.pwrite(file, piece, end - len(piece)) :]
