"""A module's zip and its go.mod, checked against go.sum's `h1` hashes.

Such a hash is of a list of files, each with the SHA-256 of its content.
"""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterable

from egress.policy.decision import Reason, refuse
from egress.policy.units import exact_size
from egress.records import PackageRecord
from egress.registries.routes import Description, HashedFile, PackageFile

MAX_ZIP_BYTES = 500 * 2**20
"""Go's own limit, packed and unpacked."""
MAX_HELD_BYTES = 768 * 2**20
"""Of all the zips that are on their way. A zip's list of files is at its end."""
_UTF8_NAME = 0x800


def h1(files: Iterable[tuple[bytes, str]]) -> str:
    lines = (b"%s  %s\n" % (digest.encode(), name) for name, digest in sorted(files))
    return "h1:" + hashlib.sha256(b"".join(lines)).hexdigest()


class _HashedGoMod(HashedFile):
    def found(self, digests: dict[str, str]) -> set[str]:
        return {h1([(b"go.mod", digests["sha256"])])}


class GoMod(Description):
    def hashed(self, expected: tuple[str, ...], authority: str) -> HashedFile:
        return _HashedGoMod(self._file.filename, expected, authority)


class _HashedZip(HashedFile):
    held = 0
    """By all of them."""

    def __init__(self, filename: str, expected: tuple[str, ...], authority: str) -> None:
        super().__init__(filename, expected, authority)
        self._zip = io.BytesIO()
        self._size = 0

    def feed(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        _HashedZip.held += len(chunk)
        if self._size > MAX_ZIP_BYTES:
            raise self._unchecked(f"it is larger than {exact_size(MAX_ZIP_BYTES, ' ')}")
        if _HashedZip.held > MAX_HELD_BYTES:
            raise self._unchecked("too many large modules are being downloaded at once")
        self._zip.write(chunk)
        return super().feed(chunk)

    def found(self, digests: dict[str, str]) -> set[str]:
        try:
            with zipfile.ZipFile(self._zip) as archive:
                if sum(each.file_size for each in archive.infolist()) > MAX_ZIP_BYTES:
                    raise self._unchecked("it unpacks to more than Go allows")
                return {h1(_hashed(archive, each) for each in archive.infolist())}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
            return set()

    def release(self) -> None:
        _HashedZip.held -= self._size
        self._zip, self._size = io.BytesIO(), 0

    def _unchecked(self, why: str) -> Exception:
        return refuse(Reason.UNINSPECTABLE, f"{self._filename} cannot be checked: {why}")


def _hashed(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[bytes, str]:
    name = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_NAME else "cp437")
    # Go reads no other method, and the others unpack without a bound.
    if b"\n" in name or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError
    digest = hashlib.sha256()
    with archive.open(member) as file:
        while part := file.read(2**20):
            digest.update(part)
    return name, digest.hexdigest()


class ModuleZip(PackageFile):
    def hashed(self, expected: tuple[str, ...], authority: str) -> HashedFile:
        return (_HashedZip if expected else HashedFile)(self._file.filename, expected, authority)

    def events(self) -> Iterable[PackageRecord]:
        if isinstance(self._download, _HashedZip):
            self._download.release()
        return super().events()
