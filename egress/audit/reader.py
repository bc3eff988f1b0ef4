"""Reads a log in bounded memory, whatever is in the file."""

import fcntl
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from egress.records import (
    KINDS,
    EndRecord,
    KnownRecord,
    Record,
    StartRecord,
    UnknownRecord,
)

LONGEST_LINE = 16 * 2**20
_BLOCK = 2**18
_POLL_SECONDS = 0.05

DAMAGED = UnknownRecord(event="unreadable")
"""What a reader gets for a damaged line. No log has this event."""

_decode = msgspec.json.Decoder(KnownRecord).decode
_DAMAGE = (msgspec.DecodeError, UnicodeError, RecursionError)
# A later release may give these another shape. The rest of the record is still good then.
_DISPENSABLE: dict[type[Record], tuple[str, ...]] = {
    StartRecord: ("grants", "limits", "registries", "self_check", "services", "addons", "key"),
    UnknownRecord: ("task", "signature"),
}


def parse(line: bytes) -> Record:
    """Never raises."""
    try:
        record: Record = _decode(line)
        return record
    except _DAMAGE:
        pass
    try:
        return _from_another_release(msgspec.json.decode(line, type=dict[str, Any]))
    except _DAMAGE:
        return DAMAGED


def _from_another_release(line: dict[str, Any]) -> Record:
    """It may have an unknown event, a null for a default, or a part in another shape."""
    fields = {name: value for name, value in line.items() if value is not None}
    event = fields.get("event")
    kind = KINDS.get(str(event), UnknownRecord)
    for name in fields.keys() & _DISPENSABLE.get(kind, ()):
        try:
            msgspec.convert({"event": event, name: fields[name]}, kind)
        except msgspec.ValidationError:
            del fields[name]
    return msgspec.convert(fields, kind)


class Lines:
    """Whole lines, without their newlines. Iterating again goes on where the file ended."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.rest = b""
        """What follows the last newline: a record half written."""

    def __iter__(self) -> Iterator[bytes]:
        while block := self._file.read(_BLOCK):
            lines = block.split(b"\n")
            if len(self.rest) <= LONGEST_LINE:
                lines[0] = self.rest + lines[0]
            else:
                lines[0] = b"\0" + self.rest[1:]  # Its middle is dropped, so it must not parse.
            self.rest = lines.pop()
            yield from lines


def parsed(lines: Iterable[bytes]) -> Iterator[tuple[bytes, Record]]:
    return ((line, parse(line)) for line in lines)


def read_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from Lines(file)


def read_records(path: Path) -> Iterator[Record]:
    return map(parse, read_lines(path))


def start_record(path: Path) -> StartRecord:
    """An empty one if the log does not begin with one."""
    with path.open("rb") as file:
        line = file.readline(LONGEST_LINE)
    first = parse(line)
    return first if isinstance(first, StartRecord) and line.endswith(b"\n") else StartRecord()


def end_record(path: Path) -> EndRecord | None:
    last = last_record(path)
    return last if isinstance(last, EndRecord) else None


def last_record(path: Path) -> Record | None:
    line = last_line(path)
    return None if line is None else parse(line)


def last_line(path: Path) -> bytes | None:
    """The last whole one, without its newline."""
    with path.open("rb") as file:
        size = file.seek(0, 2)
        for length in (_BLOCK, LONGEST_LINE):
            file.seek(max(0, size - length))
            lines = file.read(length).split(b"\n")[:-1]
            if len(lines) > 1 or (lines and length >= size):
                return lines[-1]
    return None


def is_live(path: Path) -> bool:
    """Whether a run is writing the log. The lock goes with its holder, however that dies."""
    try:
        with path.open("rb") as file:
            # Locking an empty log could keep out the run that is about to start it.
            if file.read(1):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def follow(path: Path, stop: threading.Event) -> Iterator[Record]:
    """Ends at `end`, or once `stop` is set and the file is drained. The file may be yet to come."""
    for line in follow_lines(path, stop):
        if line is not None:
            record = parse(line)
            yield record
            if isinstance(record, EndRecord):
                return


def follow_lines(path: Path, stop: threading.Event) -> Iterator[bytes | None]:
    """The lines, and None each time that there are no more for now."""
    while not path.exists():
        if stop.wait(_POLL_SECONDS) and not path.exists():
            return
    with path.open("rb") as file:
        lines = Lines(file)
        while True:
            stopping = stop.is_set()
            yield from lines
            if stopping:
                return
            yield None
            stop.wait(_POLL_SECONDS)
