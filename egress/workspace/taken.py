"""Finds the workload's edits that the user has taken without `apply`, as by `git merge`."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from egress.workspace.changes import STAGE, Baseline, FileState
from egress.workspace.collect import MAX_COMPARED_BYTES
from egress.workspace.git import GitFailed, ScratchRepository
from egress.workspace.seen import MAX_VERSIONS, Seen, version_of
from egress.workspace.tree import state_at
from egress.workspace.users_repository import UsersRepository

MAX_COMMITS = 1000
"""An edit that was taken further back than this shows as a conflict."""
_DELETED = "000000"


def note_committed(seen: Seen, copys: ScratchRepository, old: Iterable[str]) -> None:
    """The workload may have edited a file again by the time that anyone looks at the copy."""
    with suppress(GitFailed):
        for path, blobs in _blobs_since(copys, old).items():
            known = dict.fromkeys([*blobs, *seen.committed.get(path, ())])
            seen.committed[path] = list(known)[:MAX_VERSIONS]


def count_from_taken(baseline: Baseline, seen: Seen) -> None:
    """Moves each path's baseline to the workload's latest version that the user has taken.

    Either side's later edit is then a change of its own, and no conflict. Only `apply` and `sync`
    store the result, so that a branch which the user checks out and leaves again settles nothing.
    """
    source = Path(baseline.source)
    # What an interrupted `apply` has written will be undone.
    if not source.is_dir() or os.path.lexists(source / STAGE):
        return
    users, history = UsersRepository.at(source), {}
    if users and (head := users.head()):
        old = [*baseline.tips.get(".git", []), *filter(None, [baseline.users_head])]
        if head not in old and (seen.versions or seen.committed):
            with suppress(GitFailed):
                history = _blobs_since(users, users.present(old))
        baseline.users_head = head
    for path in {*seen.versions, *(history.keys() & seen.committed)} - {*baseline.left_out}:
        states, base = seen.versions.get(path, []), version_of(baseline.states.get(path))
        versions = list(map(version_of, states))
        with suppress(OSError, GitFailed):
            now = taken = state_at(source, path)
            if version_of(now) not in (base, *versions):
                if not users:
                    continue
                for blob in history.get(path, [])[:MAX_VERSIONS]:
                    taken = _state_of(users, blob)
                    is_known = version_of(taken) in (base, *versions)
                    if is_known or blob in seen.committed.get(path, ()):
                        break
                else:
                    continue
            if (version := version_of(taken)) in versions:
                # With the mode that it has in the copy, which git does not keep.
                later = states[versions.index(version) :]
            else:
                later = [now if version_of(now) == version else taken, *states]
            if version != base:
                seen.move(baseline, path, later[0])
                seen.versions[path] = later


def _blobs_since(
    repository: UsersRepository | ScratchRepository, old: Iterable[str]
) -> dict[str, list[str]]:
    """For each file, each mode and blob that HEAD's new commits gave it, latest first."""
    span = "".join(["HEAD\n", *(f"^{oid}\n" for oid in old)]).encode()
    listing = ("rev-list", "--date-order", f"--max-count={MAX_COMMITS}", "--stdin")
    commits = repository.git(*listing, stdin=span)
    raw = repository.git("diff-tree", "-r", "-z", "--no-commit-id", "--stdin", stdin=commits)
    fields = os.fsdecode(raw).split("\0")[:-1]
    blobs: dict[str, list[str]] = {}
    for entry, path in zip(fields[::2], fields[1::2], strict=False):
        _, mode, _, oid, _ = entry.split()
        if mode == _DELETED or mode.startswith("100"):
            blobs.setdefault(path, []).append(f"{mode} {oid}")
    return blobs


def _state_of(users: UsersRepository, blob: str) -> FileState | None:
    mode, oid = blob.split()
    if mode == _DELETED:
        return None
    if int(users.git("cat-file", "-s", oid)) > MAX_COMPARED_BYTES:
        raise GitFailed("it is too large to compare")
    content = users.git("cat-file", "blob", oid)
    return FileState("file", int(mode[3:], 8), len(content), hashlib.sha256(content).hexdigest())
