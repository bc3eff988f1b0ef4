"""A .deb's own name and version, from the control file near its start. See deb(5).

A file's name leaves out the version's epoch, and some vendors name their files as they like.
"""

import io
import lzma
import re
import tarfile
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from egress.compression import CompressionError, Decompressor
from egress.policy.decision import Reason, refuse
from egress.policy.headers import Headers
from egress.policy.parts import Download
from egress.registries.apt.versions import VERSION
from egress.registries.registry import uphold
from egress.registries.routes import PackageFile

_MAX_PACKED = 8 << 20
_MAX_UNPACKED = 1 << 20
"""`control` is among the first files of its archive, before the long list of checksums."""
# Each member of the `ar` archive has a header of 60 bytes, with its size at 48.
_START = re.compile(
    rb"!<arch>\n.{60}2\.0\n(?=control\.tar(?:\.(gz|xz|zst))?[/ ]).{48}(\d+) *`\n", re.DOTALL
)
_START_BYTES = 132
_PACKAGE = re.compile(r"^Package:[ \t]*([a-z0-9][a-z0-9+.-]{0,99})\s*$", re.I | re.M | re.A)
_VERSION = re.compile(rf"^Version:[ \t]*({VERSION})\s*$", re.I | re.M | re.A)


class DebFile(PackageFile):
    def conditions(self) -> Headers:
        return () if self._needs_control() else super().conditions()

    def received(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        headers, download = super().received(status, headers)
        return headers, download and _Identified(download, self._identify)

    def _needs_control(self) -> bool:
        """Whether there are rules, and the file's name says too little for them."""
        return self._rules.names_packages and not self._file.version

    def _identify(self, control: str) -> None:
        if (name := _PACKAGE.search(control)) and (version := _VERSION.search(control)):
            self._file = replace(self._file, name=name[1].lower(), version=version[1])
            uphold(self._rules.against_file(self._file))
        elif self._needs_control():
            message = f"{self._file.filename} does not tell its package, which the rules need"
            raise refuse(Reason.PACKAGE_NOT_ALLOWED, message)


class _Identified(Download):
    """The files of a package come after its control archive, so a refusal leaves them out."""

    def __init__(self, download: Download, identify: Callable[[str], None]) -> None:
        self._download = download
        self._identify = identify
        self._start: bytearray | None = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        if self._start is not None:
            self._start += chunk
            match = _START.match(bytes(self._start[:_START_BYTES]))
            end = _START_BYTES + (min(int(match[2]), _MAX_PACKED) if match else 0)
            if len(self._start) >= end:
                packed, self._start = bytes(self._start[_START_BYTES:end]), None
                self._identify(_control(packed, match[1]) if match else "")
        return self._download.feed(chunk)

    def finish(self) -> Iterable[bytes]:
        return self._download.finish()


def _control(packed: bytes, compression: bytes | None) -> str:
    """Empty if it cannot be read."""
    try:
        with tarfile.open(fileobj=io.BytesIO(_unpacked(packed, compression)), mode="r:") as archive:
            for member in archive:
                if member.isreg() and member.name.removeprefix("./") == "control":
                    file = archive.extractfile(member)
                    return file.read(_MAX_UNPACKED).decode(errors="replace") if file else ""
    except (tarfile.TarError, lzma.LZMAError, CompressionError, ValueError, RecursionError):
        pass
    return ""


def _unpacked(packed: bytes, compression: bytes | None) -> bytes:
    if compression is None:
        return packed
    if compression == b"xz":
        return lzma.LZMADecompressor(memlimit=80 << 20).decompress(packed, _MAX_UNPACKED)
    unpacked = bytearray()
    for piece in Decompressor("gzip" if compression == b"gz" else "zstd").feed(packed):
        unpacked += piece
        if len(unpacked) >= _MAX_UNPACKED:
            break
    return bytes(unpacked)
