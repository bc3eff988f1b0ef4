"""Finds what a file held before it was changed. The baseline has only the hash of that."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from egress.workspace.changes import Change, Store
from egress.workspace.collect import MAX_COMPARED_BYTES, read_original
from egress.workspace.git import GitFailed, run_git
from egress.workspace.tree import in_git

MAX_COMMITS = 20
MAX_SEARCHES = 50
"""In git's history, for one command: each may read all of it."""


def keep_originals(store: Store, source: str, changes: Iterable[Change]) -> None:
    """As many as can still be found, in the user's folder or their commits."""
    searches = MAX_SEARCHES
    for change in changes:
        before = change.before
        if not before or before.kind != "file" or before.size > MAX_COMPARED_BYTES:
            continue
        target = store.contents / before.sha256
        if target.exists() or change.ignored not in (None, change.path):
            continue
        content = read_original(source, change)
        if content is None and searches and not change.ignored and in_git(change.path) is None:
            searches -= 1
            versions = _committed(Path(source, change.path))
            matching = (v for v in versions if hashlib.sha256(v).hexdigest() == before.sha256)
            content = next(matching, None)
        if content is not None:
            (draft := store.contents / "draft").write_bytes(content)
            draft.replace(target)


def _committed(file: Path) -> Iterator[bytes]:
    """Latest first."""
    # A folder that only looks like a repository may be the workload's, with a config of its own.
    git = partial(run_git, "-c", "safe.bareRepository=explicit", cwd=file.parent)
    with suppress(OSError, GitFailed):
        listing = ("--literal-pathspecs", "rev-list", f"--max-count={MAX_COMMITS}", "--all")
        for commit in git(*listing, "--", file.name).decode().split():
            with suppress(GitFailed):  # It is the commit that deleted it.
                yield git("cat-file", "blob", f"{commit}:./{file.name}")
