"""Turns a protected file into what can be indexed, or says why it cannot be."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from egress.compression import zstd
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.leaks.protected.entries import PART, passwords_in, settings_in
from egress.policy.limits import MAX_PROTECTED_BYTES
from egress.policy.model import Origin
from egress.policy.units import exact_size
from egress.text_files import decode_text

# The gateway has 2 GiB. Its index takes about 40 bytes for a byte, 500 for a line, and 3,000 for
# each byte of a secret value, which is also looked for in pieces.
MAX_BYTES_TOGETHER = 24 * 2**20
MAX_LINES_TOGETHER = 1_000_000
MAX_VALUE_BYTES_TOGETHER = 64 * 2**10

_INDEXED_LINE = re.compile(rb"[^\r\n]{13,}")
_TOO_LARGE = f"unpacked, it is larger than {exact_size(MAX_PROTECTED_BYTES, ' ')}"
_MOST_UNZIPPED = 16 * MAX_PROTECTED_BYTES
"""A sheet's XML is many times as long as its cells."""
_COMPRESSED: dict[bytes | tuple[bytes, ...], Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
# Their rows or text would leave unseen, once a program had read them out.
_UNREAD: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\x03\x04": "a zip archive or a document other than .xlsx",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office document",
    b"%PDF-": "a PDF",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"SQLite format 3": "an SQLite database",
    b"PGDMP": "a PostgreSQL archive",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a pickle",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
    b"\x04\x22\x4d\x18": "LZ4 data",
    b"\x5d\0\0": "bare LZMA data",
    b"\x1f\x9d\x90": "in the format of `compress`",
    b"\xff\x06\0\0sNaPpY": "Snappy data",
    **dict.fromkeys(_COMPRESSED, "compressed twice"),
}
_UNREAD_SUFFIXES = {".br": "brotli data", ".pkl": "a pickle", ".pickle": "a pickle"}
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".env", ".json", ".jsonl", ".sql"}
_CONTROLS = bytes(byte for byte in range(32) if byte not in b"\t\n\r\f\x1a\x1b")
_LONGEST_KEY = 128
"""So few random bytes may by chance have no control character, as text has none."""
# Hive and others put control characters between cells, and ASCII has one for a record's end.
_AS_TABS_AND_LINES = bytes.maketrans(b"\x01\x1f\x1e", b"\t\t\n")
_STRING = re.compile(rb"[ -~]{5,}")


class ProtectedData:
    """A policy's `protect` entries, as the gateway is to index them."""

    def __init__(self) -> None:
        self.parts: dict[str, Secret] = {}
        self._bytes = self._lines = self._value_bytes = 0

    def add(self, origin: Origin, content: Secret) -> None:
        """Raises EgressError for a file that cannot be indexed, or that is one too many."""
        name, data = f"{origin.kind}:{origin.value}", content.reveal()
        if name in self.parts:
            return
        try:
            if origin.kind == "file":
                parts = _indexable(origin.value, data)
            else:  # `$(cat FILE)` keeps the mark that Notepad wrote.
                parts = [data.removeprefix(codecs.BOM_UTF8)]
            for number, part in enumerate(parts):
                self._count(name, part)
                self.parts[f"{name}{PART}{number}" if number else name] = Secret(part)
        except ValueError as error:
            message = f"leaks.protect: {origin.value} cannot be indexed: {error}."
            raise EgressError(message) from None

    def _count(self, name: str, part: bytes) -> None:
        self._bytes += len(part)
        _within(self._bytes, MAX_BYTES_TOGETHER, exact_size(MAX_BYTES_TOGETHER, " "))
        self._lines += sum(1 for _ in _INDEXED_LINE.finditer(part))
        _within(self._lines, MAX_LINES_TOGETHER, f"{MAX_LINES_TOGETHER:,} lines")
        values = [value for setting in settings_in(name, part)[0] for value in setting.secrets]
        self._value_bytes += sum(map(len, [*values, *set(passwords_in(part)).difference(values)]))
        most = MAX_VALUE_BYTES_TOGETHER
        _within(self._value_bytes, most, f"{exact_size(most, ' ')} of secret values")


def _within(amount: int, most: int, limit: str) -> None:
    if amount > most:
        raise ValueError(
            f"with it, the protected files come to more than {limit}, which is the limit. "
            "Protect fewer, or keep them out of the workspace"
        )


def _indexable(path: str, content: bytes) -> list[bytes]:
    """UTF-8 text, or binary data such as a key; a workbook gives several. Raises ValueError."""
    content = _unpacked(content)
    if content.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in content:
        return _workbook(content)
    kinds = [kind for start, kind in _UNREAD.items() if content.startswith(start)]
    kinds += filter(None, [_UNREAD_SUFFIXES.get(Path(path).suffix.lower())])
    if content[257:262] == b"ustar":
        kinds.append("a tar archive")
    if _is_zlib(content):
        kinds.append("bare zlib data")
    if not kinds and (text := _text_of(path, content)) is not None:
        data = text.encode()
        if len(data) > _LONGEST_KEY and _is_plain(tabbed := data.translate(_AS_TABS_AND_LINES)):
            data = tabbed
        if _is_plain(data) or _is_named_as_text(path) or not _is_mostly_strings(content):
            # What is UTF-8 already keeps its own line ends, as it would if it were sent whole.
            is_unchanged = content.splitlines() == data.splitlines()
            return [content if is_unchanged else data, *_composed(text)]
    if _is_mostly_strings(content):
        kinds.append("text in a binary format")
    if kinds:
        raise ValueError(f"it is {kinds[0]}. Protect its content as CSV or text files instead")
    return [content]


def _text_of(path: str, content: bytes) -> str | None:
    """None for binary data. Raises EgressError for text in a code page, or damaged text."""
    try:
        return decode_text(content, path)
    except EgressError:
        is_wide = content.count(0) * 3 > len(content)  # UTF-16 has a zero beside a Latin letter.
        is_plain = _is_plain(content.translate(_AS_TABS_AND_LINES, b"\0" * is_wide))
        if _is_named_as_text(path) or (is_plain and len(content) > _LONGEST_KEY):
            raise
        return None


def _is_named_as_text(path: str) -> bool:
    return not _TEXT_SUFFIXES.isdisjoint(map(str.lower, (Path(path).name, *Path(path).suffixes)))


def _composed(text: str) -> Iterator[bytes]:
    """Lines with accents stored apart from their letters, again as most programs write them."""
    if not unicodedata.is_normalized("NFC", text):
        lines = text.split("\n")
        chosen = (line for line in lines[2:] if not unicodedata.is_normalized("NFC", line))
        # The first lines show a table's layout.
        yield unicodedata.normalize("NFC", "\n".join([*lines[:2], *chosen])).encode()


def _is_plain(content: bytes) -> bool:
    return len(content.translate(None, _CONTROLS)) == len(content)


def _is_mostly_strings(content: bytes) -> bool:
    """As records in MessagePack, BSON or a pickle are. A key, a picture or a model is not."""
    sample = content[: 2**20]
    in_strings = sum(map(len, _STRING.findall(sample)))
    return len(sample) > _LONGEST_KEY and in_strings * 3 > len(sample) * 2


def _is_zlib(content: bytes) -> bool:
    """Its signature is too short to go by, so it must unpack whole or to some length."""
    unpacker = zlib.decompressobj()
    try:
        return len(unpacker.decompress(content, 2**16)) == 2**16 or unpacker.eof
    except zlib.error:
        return False


def _unpacked(content: bytes) -> bytes:
    for start, opened in _COMPRESSED.items():
        if content.startswith(start):
            try:
                with opened(io.BytesIO(content)) as file:
                    content = file.read(MAX_PROTECTED_BYTES + 1)
            except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError):
                raise ValueError("its compressed data is damaged or cut short") from None
            if len(content) > MAX_PROTECTED_BYTES:
                raise ValueError(_TOO_LARGE)
            break
    return content


def _workbook(content: bytes) -> list[bytes]:
    parts: list[bytes] = []
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
        if sum(member.file_size for member in members) <= _MOST_UNZIPPED:
            parts = [*_sheets(content), _stored_cells(content, members)]
    except Exception:  # openpyxl passes on whatever its parsers raise, which may quote a cell.
        raise ValueError("it is a workbook that cannot be read. Export it as CSV") from None
    if not parts or sum(map(len, parts)) > MAX_PROTECTED_BYTES:
        raise ValueError(_TOO_LARGE)
    return parts


def _sheets(content: bytes) -> Iterator[bytes]:
    """Each as CSV. It stops once they are too large."""
    import openpyxl  # Slow to load, and seldom needed.

    room = MAX_PROTECTED_BYTES
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state a wrong size.
                rows = []
                for row in sheet.iter_rows(values_only=True):
                    rows.append([_as_shown(cell) for cell in row])
                    if (room := room - sum(map(len, rows[-1])) - len(row)) < 0:
                        break
                text, width = io.StringIO(), max(map(len, rows[:1000]), default=0)
                csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows if row)
                yield text.getvalue().encode()


def _as_shown(cell: object) -> str:
    return "" if cell is None else str(cell).removesuffix(" 00:00:00")


def _stored_cells(content: bytes, members: list[zipfile.ZipInfo]) -> bytes:
    """By this the file itself is known. Its other parts are the same in every workbook."""
    sheets = (member for member in members if member.filename.startswith("xl/worksheets/sheet"))
    largest = max(sheets, key=lambda member: member.compress_size)
    if largest.compress_type == zipfile.ZIP_STORED:
        return b""
    stored = content[largest.header_offset :][: largest.compress_size]
    return stored[len(stored) // 2 :][:4096]
