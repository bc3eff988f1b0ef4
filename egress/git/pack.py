"""Unpacks a pushed pack as it streams by, in bounded memory: gitformat-pack(5)."""

import hashlib
import re
import zlib
from collections.abc import Iterator

from egress.git.history import History
from egress.git.objects import MAX_DELTA_OBJECT, Kind, Objects, PackStore
from egress.git.wire import IN_PARTS, unreadable
from egress.policy.parts import Location, PartEnd

PIECE = 256 * 1024
FREE_BYTES = 256 * 2**20
MAX_RATIO = 100
"""Beyond FREE_BYTES, a pack may unpack to this many times its size. More is a bomb."""
MAX_OBJECTS = 1_000_000

# zlib copies the input that it leaves over, so small objects must not be given large inputs.
_WINDOW = 16 * 1024
_LARGE = 32 * 2**20
"""A pack of this size may lose its trees from the store before its last file has come."""
_OFFSET_DELTA, _REF_DELTA = 6, 7
_NUMBER = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
_LONGEST_HEAD = 10 + 32


class Pack:
    """Gives each object in full, as a part of its own. A delta is rebuilt first."""

    def __init__(self, id_size: int) -> None:
        self._id_size = id_size
        self._hash = hashlib.sha1 if id_size == 20 else hashlib.sha256
        self._store = PackStore()
        self._objects = Objects(self._store)
        self.history = History(self._objects, id_size)
        self._buffer = b""
        self._position = 0
        """Of the buffer's start in the pack."""
        self._released = 0
        self._objects_left: int | None = None
        self._entry: _PackEntry | None = None
        self._given: tuple[Kind, bytes] | None = None
        self._ended = False
        self._unpacked = 0

    def feed(self, data: bytes) -> Iterator[bytes | PartEnd]:
        for at in range(0, len(data), _WINDOW):
            window = data[at : at + _WINDOW]
            self._store.append(window)
            self._buffer += window
            yield from self._read()

    def release(self) -> bytes:
        """The pack's own bytes, as far as their content has been given."""
        entry = self._entry
        end = entry.offset if entry and entry.base is not None else self._position
        start, self._released = self._released, end
        return b"".join(self._store.read(start, end))

    def location(self) -> Location | None:
        """An object's id, which the trees know it by, is known only at its end."""
        if self._given:
            return self.history.location(*self._given)
        return None if self._entry else Location()

    def finish(self) -> None:
        if not self._ended:
            raise unreadable("its pack is cut short")

    def close(self) -> None:
        self._store.close()

    def _read(self) -> Iterator[bytes | PartEnd]:
        while self._buffer:
            if self._entry:
                yield from self._read_entry(self._entry)
            elif self._ended:
                raise unreadable("data follows its pack")
            elif self._objects_left is None:
                if len(self._buffer) < 12:
                    return
                self._read_pack_head()
            elif self._objects_left == 0:
                if len(self._buffer) < self._id_size:
                    return
                self._ended = True
                yield from (self._take(self._id_size), PartEnd())
            elif entry := self._read_entry_head():
                self._entry, self._objects_left = entry, self._objects_left - 1
            elif len(self._buffer) >= _LONGEST_HEAD:
                raise unreadable("an object in its pack has a broken header")
            else:
                return

    def _take(self, size: int) -> bytes:
        taken, self._buffer = self._buffer[:size], self._buffer[size:]
        self._position += size
        return taken

    def _read_pack_head(self) -> None:
        head = self._take(12)
        if head[:8] not in (b"PACK\0\0\0\2", b"PACK\0\0\0\3"):
            raise unreadable("what follows its commands is not a pack")
        self._objects_left = int.from_bytes(head[8:])
        if self._objects_left > MAX_OBJECTS:
            raise unreadable(f"its pack has more than {MAX_OBJECTS:,} objects; {IN_PARTS}")

    def _read_entry_head(self) -> "_PackEntry | None":
        """None until the whole header has come."""
        if not (number := _NUMBER.match(self._buffer)):
            return None
        first, *more = number[0]
        code, end, base = first >> 4 & 7, number.end(), None
        size = (first & 15) + sum((byte & 127) << (4 + 7 * at) for at, byte in enumerate(more))
        if code == _OFFSET_DELTA:
            if not (distance := _NUMBER.match(self._buffer, end)):
                return None
            end, base = distance.end(), self._objects.at(self._position - _distance(distance[0]))
        elif code == _REF_DELTA:
            if len(self._buffer) < (end := end + self._id_size):
                return None
            base = self._objects.numbers.get(self._buffer[number.end() : end])
        elif code not in Kind:
            raise unreadable("its pack holds an object of an unknown type")
        if code not in Kind:
            _check_delta(base, size)
        kind = Kind(code) if base is None else self._objects.kind(base)
        if kind is Kind.BLOB and self._position > _LARGE:
            self.history.walk()
        entry = _PackEntry(kind, self._position, self._position + end, size, base)
        self._digest = self._hash(_object_head(kind, size))
        self._take(end)
        return entry

    def _read_entry(self, entry: "_PackEntry") -> Iterator[bytes | PartEnd]:
        for piece in entry.inflate(self._buffer):
            self._unpacked += len(piece)
            if self._unpacked > FREE_BYTES + MAX_RATIO * (self._position + len(self._buffer)):
                raise unreadable(
                    f"its pack unpacks to over {FREE_BYTES >> 20} MiB plus {MAX_RATIO} times its "
                    f"size; {IN_PARTS}"
                )
            if entry.base is None:
                self._digest.update(piece)
                if entry.kind is Kind.COMMIT and len(entry.first_piece) < PIECE:
                    entry.first_piece += piece
                yield piece
        rest = entry.rest()
        self._take(len(self._buffer) - len(rest or b""))
        if rest is not None:
            yield from self._end_entry(entry)

    def _end_entry(self, entry: "_PackEntry") -> Iterator[bytes | PartEnd]:
        data = entry.start, self._position
        number = self._objects.add(entry.kind, entry.offset, data, entry.size, entry.base)
        content = b""
        if entry.base is not None:
            content = self._objects.content(number)
            self._digest = self._hash(_object_head(entry.kind, len(content)))
            self._digest.update(content)
        object_id = self._digest.digest()
        self._objects.numbers[object_id] = number
        self.history.add(entry.kind, object_id, content[:PIECE] or bytes(entry.first_piece))
        self._given = entry.kind, object_id
        yield from (content[at : at + PIECE] for at in range(0, len(content), PIECE))
        yield PartEnd()
        self._entry = self._given = None


def _check_delta(base: int | None, size: int) -> None:
    if base is None:
        raise unreadable(
            "its pack is thin: a delta needs an object that was not sent before it; "
            "push with --no-thin"
        )
    if size > MAX_DELTA_OBJECT:
        raise unreadable(f"it has a delta of over {MAX_DELTA_OBJECT >> 20} MiB; {IN_PARTS}")


def _object_head(kind: Kind, size: int) -> bytes:
    """What precedes the content in an object's id."""
    return f"{kind.name.lower()} {size}\0".encode()


def _distance(encoded: bytes) -> int:
    distance = -1
    for byte in encoded:
        distance = (distance + 1) << 7 | byte & 127
    return distance


class _PackEntry:
    """The object or the delta that is being read."""

    def __init__(self, kind: Kind, offset: int, start: int, size: int, base: int | None) -> None:
        self.kind = kind
        self.offset = offset
        self.start = start
        """Of its compressed data, after its header."""
        self.size = size
        self.base = base
        self.first_piece = bytearray()
        self._left = size
        self._inflater = zlib.decompressobj()

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while not self._inflater.eof:
            try:
                piece = self._inflater.decompress(data, PIECE)
            except zlib.error:
                raise unreadable("an object in its pack is corrupt") from None
            self._left -= len(piece)
            if self._left < 0 or (self._inflater.eof and self._left):
                raise unreadable("an object in its pack is not of the size that it states")
            yield piece
            data = self._inflater.unconsumed_tail
            if not data and len(piece) < PIECE:
                break

    def rest(self) -> bytes | None:
        """The input beyond it, once it has ended."""
        return self._inflater.unused_data if self._inflater.eof else None
