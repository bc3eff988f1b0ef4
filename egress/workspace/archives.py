"""What a compressed file or a zip archive holds, for the search for credentials."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, BinaryIO

from egress.workspace.tree import CHUNK

MAX_UNPACKED_BYTES = 64 * 2**20
"""For each archive: a data set or a compression bomb must not hold up every start."""

_ZIP = b"PK\x03\x04"
_COMPRESSED: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
# zipfile raises these two for an encrypted entry, and for a name or a place that makes no sense.
_UNREADABLE = (*_DAMAGED, RuntimeError, ValueError)


def is_archive(start: bytes) -> bool:
    return start.startswith((_ZIP, *_COMPRESSED))


def unpacked(file: BinaryIO) -> Iterator[bytes]:
    """One layer, piece by piece, as far as it can be read. It moves the file's position."""
    room = MAX_UNPACKED_BYTES
    for stream in _streams(file):
        with suppress(*_UNREADABLE), stream:
            while room and (piece := stream.read(min(room, CHUNK))):
                room -= len(piece)
                yield piece
        if not room:
            return


def _streams(file: BinaryIO) -> Iterator[IO[bytes] | io.BufferedIOBase]:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    yield from (opener(file) for magic, opener in _COMPRESSED.items() if start.startswith(magic))
    if start.startswith(_ZIP):
        with suppress(*_UNREADABLE), zipfile.ZipFile(file) as archive:
            # Settings are small, so those go first. Only deflate is unpacked in bounded steps.
            for entry in sorted(archive.infolist(), key=lambda entry: entry.file_size):
                if entry.compress_type == zipfile.ZIP_DEFLATED:
                    with suppress(*_UNREADABLE):
                        yield archive.open(entry)
