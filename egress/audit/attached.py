"""The files beside a log whose hashes it holds: captured bodies, and the workspace's changes.

An auditor may be given the log without either. What is there must be whole.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from egress.audit.folder import RunFolder

_SHA256 = re.compile(r"[0-9a-f]{64}")


def sha256_of(path: Path) -> str | None:
    """Of a file, or of all the files below a folder. None if it cannot be read."""
    try:
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if each.is_file())
            listed = [(str(each.relative_to(path)), sha256_of(each)) for each in files]
            return hashlib.sha256(json.dumps(listed).encode()).hexdigest()
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def capture_path(folder: RunFolder, sha256: str) -> Path:
    """A log is handed around, so its text names no other file."""
    return folder.captures / (sha256 if _SHA256.fullmatch(sha256) else "none")


def captures_match(folder: RunFolder, hashes: Iterable[str], *, all_written: bool) -> bool:
    paths = ((capture_path(folder, each), each) for each in hashes)
    return all(sha256_of(path) == each for path, each in paths if all_written or path.exists())


def changes_match(folder: RunFolder, sha256: str) -> bool:
    """The list has the hashes of the files, which `apply` checks, and of the bundles of commits."""
    if sha256_of(folder.changes) != sha256:
        return False
    try:
        bundles = json.loads(folder.changes.read_bytes()).get("bundles", ())
        paths = {folder.changes.with_name(each["file"]): each["sha256"] for each in bundles}
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return False
    return all(sha256_of(path) == each for path, each in paths.items() if path.exists())
