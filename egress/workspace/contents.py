"""Empties the copy into the run folder's `contents`. Any step may be repeated after a kill."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from egress.workspace.changes import Change, Changes, Store
from egress.workspace.git import GitFailed, run_git
from egress.workspace.secrets import without_logins
from egress.workspace.tree import ancestors, in_git, open_below, remove

MAX_COMPARED_BYTES = 16 * 2**20
"""The largest file whose changed lines are shown."""


def store_contents(store: Store, changes: Changes) -> None:
    """New contents are moved, so they need no room. What could not come back stays in the copy."""
    kept = {path for path, _ in changes.work_left_behind()}
    store.contents.mkdir(exist_ok=True)
    for change in changes.changes:
        if change.after and change.after.kind == "file":
            file, target = store.copy / change.path, store.contents / change.after.sha256
            if not target.exists() and file.exists():
                if not kept.isdisjoint(ancestors(change.path)):
                    file = shutil.copyfile(file, store.contents / "draft")
                with suppress(PermissionError):
                    file.chmod(0o600)
                file.rename(target)
    _remove_all_but(store.copy, kept)
    # Only for the diff, which can also read them in the user's folder until they change there.
    with suppress(OSError):
        for change in changes.changes:
            if change.ignored in (None, change.path):
                _keep_original(store, changes.source, change)
    (store.contents / "draft").unlink(missing_ok=True)


def read_original(source: str, change: Change) -> bytes | None:
    """From the user's folder or their latest commit. None if it is large, or in neither now."""
    before = change.before
    if not before or before.kind != "file" or before.size > MAX_COMPARED_BYTES:
        return None
    versions = _users_versions(Path(source), change, before.size)
    return next((v for v in versions if hashlib.sha256(v).hexdigest() == before.sha256), None)


def _users_versions(source: Path, change: Change, size: int) -> Iterator[bytes]:
    content = b""
    with suppress(OSError), open_below(source, change.path) as file:
        content = file.read(MAX_COMPARED_BYTES if in_git(change.path) else size + 1)
    yield without_logins(content) if in_git(change.path) else content
    if not change.ignored:
        with suppress(OSError, GitFailed):
            yield run_git("cat-file", "blob", f"HEAD:./{change.path}", cwd=source)


def _keep_original(store: Store, source: str, change: Change) -> None:
    if change.before and (content := read_original(source, change)) is not None:
        draft = store.contents / "draft"
        draft.write_bytes(content)
        draft.replace(store.contents / change.before.sha256)


def _remove_all_but(copy: Path, kept: set[str]) -> None:
    if not kept or not copy.exists():
        remove(copy)
        return
    ways = {folder for path in kept for folder in ancestors(path)}
    for folder in {"", *ways}:
        if kept.isdisjoint((folder, *ancestors(folder))):
            for entry in (copy / folder).iterdir():
                if (path := str(entry.relative_to(copy))) not in kept and path not in ways:
                    remove(entry)
