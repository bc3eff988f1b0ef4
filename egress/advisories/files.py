"""The files that hold OSV records: a folder of them, a zip, or one file."""

import hashlib
import json
import os
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path

from egress.errors import EgressError
from egress.policy.units import exact_size
from egress.text_files import decode_text, read_bytes

MAX_RECORD_BYTES = 64 * 2**20

_RECORDS = (".json", ".yaml", ".yml")
_READ = (*_RECORDS, ".zip")
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


def unusable(place: object, cause: object) -> EgressError:
    return EgressError(
        f"{place}: {str(cause).rstrip('.')}. No advisory is skipped, so mend the file, fetch it "
        "again, or move it out of the advisories."
    )


def stamp_of(source: Path) -> str:
    """It changes whenever a file is added, removed or written. No file is opened for it."""
    numbers = array("q")
    try:
        if not source.is_dir():
            info = source.stat()
            return f"{info.st_ino} {info.st_size} {info.st_ctime_ns} {info.st_mtime_ns}"
        for _, descriptor, names in _folders(source):
            numbers.append(os.fstat(descriptor).st_ctime_ns)
            numbers.extend([os.stat(name, dir_fd=descriptor).st_ctime_ns for name in names])
    except OSError as error:
        raise _unreadable(source, error) from None
    return hashlib.sha256(numbers).hexdigest()


def documents_in(source: Path) -> Iterator[tuple[str, object]]:
    """Each record as plain data, after the name of its file."""
    if not source.is_dir():
        yield from _in_file(source)
        return
    try:
        for folder, _, names in _folders(source):
            for name in sorted(names):
                yield from _in_file(Path(folder, name))
    except OSError as error:
        raise _unreadable(source, error) from None


def _folders(source: Path) -> Iterator[tuple[str, int, list[str]]]:
    """Each folder's path and descriptor, with the files to read. Hidden ones are a tool's own."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for folder, below, names, descriptor in os.fwalk(source, onerror=fail, follow_symlinks=True):
        info = os.fstat(descriptor)
        is_new = (info.st_dev, info.st_ino) not in seen
        seen.add((info.st_dev, info.st_ino))
        below[:] = sorted(name for name in below if is_new and name[0] != ".")
        wanted = [name for name in names if name[0] != "." and name.lower().endswith(_READ)]
        if is_new:
            yield folder, descriptor, wanted


def _in_file(path: Path) -> Iterator[tuple[str, object]]:
    if not path.name.lower().endswith(_RECORDS):
        yield from _in_zip(path)
        return
    try:
        data = read_bytes(path, MAX_RECORD_BYTES)
    except ValueError as error:
        raise unusable(path, error) from None
    yield from _parsed(str(path), path.name, data)


def _in_zip(path: Path) -> Iterator[tuple[str, object]]:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename
                if name.lower().endswith(_RECORDS) and "/." not in f"/{name}".replace("/./", "/"):
                    if member.file_size > MAX_RECORD_BYTES:
                        limit = exact_size(MAX_RECORD_BYTES, " ")
                        raise unusable(f"{name} in {path}", f"it is larger than {limit}")
                    yield from _parsed(f"{name} in {path}", name, archive.read(member))
                else:
                    archive.open(member).close()  # It fails if damage has changed the name.
    except _BROKEN_ZIP as error:
        raise unusable(path, f"it is not a whole zip ({error})") from None


def _parsed(place: str, name: str, data: bytes) -> Iterator[tuple[str, object]]:
    try:
        if name.lower().endswith(".json"):
            documents = [json.loads(data)]
        else:
            from egress.registries.yaml_data import yaml_documents

            documents = yaml_documents(decode_text(data, place), nulls=True)
    except (ValueError, RecursionError) as error:
        raise unusable(place, f"it cannot be read: {error}") from None
    if not documents:
        raise unusable(place, "it is empty")
    for document in documents:
        # OSV's API answers a query with several.
        found = document.get("vulns", document) if isinstance(document, dict) else document
        for each in found if isinstance(found, list) else [found]:
            yield place, each


def _unreadable(source: Path, error: OSError) -> EgressError:
    file = "" if error.filename in (None, str(source)) else f" ({error.filename})"
    return EgressError(
        f"cannot read the advisories {source}{file}: {error.strerror}. Give a folder of OSV "
        "records, or the zip that OSV publishes."
    )
