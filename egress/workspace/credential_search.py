"""Looks for the policy's real credentials in files, in archives and in git's objects."""

import base64
import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO
from urllib.parse import quote

from egress.audit.folder import user_directory
from egress.credentials.secret import Secret
from egress.credentials.strength import is_plain_word, is_weak
from egress.workspace.git import REF_FILE, GitFailed, ScratchRepository, temporary_repository
from egress.workspace.tree import CHUNK, files_below, open_file

SHORTEST_SECRET = 8
MAX_BINARY_BYTES = 64 * 2**20
"""How much of a mounted binary file is searched: a data set must not hold up every start."""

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


class Credentials:
    """Each method gives the name of a credential that it found, or None."""

    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self._texts = {
            text: name for name, secret in secrets.items() for text in _texts(name, secret.reveal())
        }
        self._longest = max(map(len, self._texts), default=0)

    def __bool__(self) -> bool:
        return bool(self._texts)

    def in_bytes(self, data: bytes) -> str | None:
        return next((name for text, name in self._texts.items() if text in data), None)

    def in_stream(self, stream: IO[bytes], size: int) -> str | None:
        """Reads `size` bytes, whatever it finds."""
        found, tail = None, b""
        while size and (chunk := stream.read(min(size, CHUNK))):
            found = found or self.in_bytes(tail + chunk)
            size, tail = size - len(chunk), chunk[-self._longest :]
        return found

    def in_archive(self, file: BinaryIO) -> str | None:
        """If the file is one, as a backup of the project is. Its position stays."""
        if not self or not os.pread(file.fileno(), 8, 0).startswith((_ZIP, *_COMPRESSED)):
            return None
        position, found, tail = file.tell(), None, b""
        for piece in _unpacked(file):
            if found := self.in_bytes(tail + piece):
                break
            tail = piece[-self._longest :]
        file.seek(position)
        return found

    def in_objects(self, git_dir: Path) -> dict[str, str]:
        """For each of a repository's objects that holds one, reachable or not, by its id."""
        loose = list(git_dir.glob("objects/[0-9a-f][0-9a-f]"))
        notes = {pack: self._note(pack) for pack in git_dir.glob("objects/pack/*.pack")}
        packs = [pack for pack, note in notes.items() if not note.exists()]
        if not self or not (loose or packs):
            return {}
        with temporary_repository(git_dir) as scratch:
            for path in (*loose, *packs, *(pack.with_suffix(".idx") for pack in packs)):
                (scratch.path / path.relative_to(git_dir)).symlink_to(path.absolute())
            found = self.in_repository(scratch)
        for pack in () if found else packs:
            with suppress(OSError):  # Then it is searched again next time.
                notes[pack].parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                notes[pack].touch()
        return found

    def in_repository(self, scratch: ScratchRepository) -> dict[str, str]:
        """For each object in a scratch repository that holds one, by its id."""
        found = {}
        everything = ("cat-file", "--batch", "--batch-all-objects", "--unordered", "--buffer")
        with scratch.output_of(*everything) as output:
            while header := output.readline().split():
                size = int(header[2]) + 1 if header[2:] else 0  # A damaged one has no size.
                if name := self.in_stream(output, size):
                    found[header[0].decode()] = name
        return found

    def _note(self, pack: Path) -> Path:
        """Exists if this pack was found free of these credentials: a long history is read once."""
        info = pack.stat()
        identity = f"{pack.name} {info.st_size} {info.st_mtime_ns}".encode()
        digest = hashlib.sha256(b"\0".join([identity, *sorted(self._texts)])).hexdigest()
        return user_directory("XDG_CACHE_HOME", ".cache") / "searched-packs" / digest


def find_credential(root: Path, secrets: Mapping[str, Secret]) -> str | None:
    """Says where a file or a folder holds a credential, as a clause that is safe to print.

    Links below `root` are not followed, and what the user cannot read is passed over.
    """
    credentials = Credentials(secrets)
    if not credentials:
        return None
    root = root.resolve()
    for path in (root / name for name in files_below(root)) if root.is_dir() else [root]:
        with suppress(OSError), open_file(path) as file:
            size = os.fstat(file.fileno()).st_size
            is_binary = b"\0" in os.pread(file.fileno(), 8000, 0)
            limit = min(size, MAX_BINARY_BYTES) if is_binary else size
            if name := credentials.in_stream(file, limit) or credentials.in_archive(file):
                return f"{str(path)!r} holds the credential {name}"
        if path.name == "HEAD" and (where := _in_history(path.parent, credentials)):
            return f"in the git history of {str(path.parent)!r}, {where}"
    return None


def describe(scratch: ScratchRepository, found: Mapping[str, str]) -> str:
    """Names the file and the commit of one of the objects that `in_objects` gave."""
    oid, name = min(found.items())
    place = f"the object {oid[:12]}"
    with suppress(GitFailed):
        if scratch.git("cat-file", "-t", oid).strip() == b"commit":
            place = f"the message of commit {oid[:12]}"
        elif added := commits_with(scratch, [oid]):
            commit, path = added[-1]
            place = f"{path!r} in commit {commit[:12]}"
    return f"{place} holds the credential {name}"


def commits_with(scratch: ScratchRepository, objects: Iterable[str]) -> list[tuple[str, str]]:
    """The commits that bring in one of these objects, latest first, each with the file's path."""
    wanted = set(objects)
    log = ("log", "--all", "--reflog", "-m", "--raw", "--no-abbrev", "--no-renames", "-z")
    found, commit = [], ""
    output = scratch.git(*log, "--format=%H", *(f"--find-object={oid}" for oid in wanted))
    fields = map(os.fsdecode, output.split(b"\0"))
    for field in fields:
        if not field.lstrip().startswith(":"):
            commit = field.strip()
        elif (path := next(fields)) and field.split()[3] in wanted:
            found.append((commit, path))
    return found


def _in_history(git_dir: Path, credentials: Credentials) -> str | None:
    try:
        if not (found := credentials.in_objects(git_dir)):
            return None
        refs = filter(REF_FILE.fullmatch, files_below(git_dir))
        with temporary_repository(git_dir, refs) as scratch:
            scratch.use_objects_of(git_dir / "objects")
            return describe(scratch, found)
    except GitFailed as error:
        return f"there may be a credential, since it cannot be searched ({str(error)!r})"


def _texts(name: str, value: bytes) -> Iterator[bytes]:
    """A word such as `postgres` is in any project by chance, so it counts only under its name."""
    if len(value) >= SHORTEST_SECRET and not is_plain_word(value):
        yield value
    else:
        yield from (name.encode() + sign + value for sign in (b"=", b'="', b"='"))
    # A login's password serves alone too.
    for secret in (value, value.partition(b":")[2] if value.count(b":") == 1 else b""):
        if len(secret) >= SHORTEST_SECRET and not is_weak(secret):
            yield from _as_files_spell(secret)


def _as_files_spell(value: bytes) -> Iterator[bytes]:
    """In a URL, in JSON, in UTF-16 as Windows writes it, and in base64 at each alignment."""
    text = value.decode(errors="replace")
    yield from (value, quote(value, safe="").encode(), json.dumps(text)[1:-1].encode())
    yield text.encode("utf-16-le")[:-1]
    for skipped in range(3):
        groups = value[skipped:]
        if len(groups := groups[: len(groups) // 3 * 3]) > SHORTEST_SECRET:
            yield base64.b64encode(groups)


def _unpacked(file: BinaryIO) -> Iterator[bytes]:
    """One layer, piece by piece, as far as it can be read. It moves the file's position."""
    left = MAX_UNPACKED_BYTES
    for stream in _streams(file):
        with suppress(*_UNREADABLE), stream:
            while left and (piece := stream.read(min(left, CHUNK))):
                left -= len(piece)
                yield piece
        if not left:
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
