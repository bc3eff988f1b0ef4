"""Text files as editors save them, on any system."""

import codecs
from pathlib import Path

from egress.errors import EgressError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, limit: int) -> bytes:
    """Raises ValueError with the cause, for the caller to say what the file was for."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError((error.strerror or str(error)).lower()) from None
    if len(data) > limit:
        size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 1024} KiB"
        raise ValueError(f"it is larger than {size}")
    return data


def marked_encoding(data: bytes) -> str | None:
    """The encoding that a byte order mark names."""
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    return next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)


def decode_text(data: bytes, name: str) -> str:
    """With its line ends as `\\n`."""
    encoding = marked_encoding(data) or "utf-8"
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise EgressError(f"{name}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None
    # Files joined with `cat` have a mark in the middle, and DOS tools end theirs with Ctrl-Z.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.removeprefix("\ufeff").removesuffix("\x1a")
