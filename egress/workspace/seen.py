"""What earlier looks at a copy that is still in use have found, and the contents that they kept."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from egress.workspace.changes import Baseline, Bundle, Change, FileState, Stamp, Store, write_json

MAX_VERSIONS = 32
KEPT_SECONDS = 3600
"""How long contents outlast their change, for an `apply` that is still waiting for an answer."""


class Seen(Struct, kw_only=True):
    """Losing it costs time and can turn up a needless conflict, but loses no work."""

    hashes: dict[str, tuple[Stamp, str]] = {}
    bundles: dict[str, tuple[str, Bundle | None]] = {}
    """For each git directory: a digest of the refs on both sides, and the bundle that they gave."""
    versions: dict[str, list[FileState | None]] = {}
    """What the workload has had at each path since its baseline last moved."""
    committed: dict[str, list[str]] = {}
    """For each file, each mode and blob that the commits of the workload's HEAD have given it."""
    alike: dict[str, FileState | None] = {}
    """The changes that the user's folder had too, at the latest look."""
    shown: dict[str, FileState | None] | None = None
    """What `diff` has shown and `apply` has not taken. None without a `diff` since an `apply`."""
    unmerged: dict[str, str] = {}
    """For each conflict that has not been applied yet, where `sync` put the user's version."""
    originals: set[str] = set()
    """The contents that were applied or brought in. A later merge starts from them."""

    def note_version(self, change: Change) -> None:
        version = version_of(change.after)
        others = (s for s in self.versions.get(change.path, ()) if version_of(s) != version)
        self.versions[change.path] = [*others, change.after][-MAX_VERSIONS:]

    def came_from_workload(self, path: str, state: FileState | None) -> bool:
        """As after `git merge`. The workload's next version then replaces no one else's work."""
        return version_of(state) in map(version_of, self.versions.get(path, ()))

    def move(self, baseline: Baseline, path: str, state: FileState | None) -> None:
        """From now on, both sides' changes to the path count from this state."""
        for notes in (baseline.states, baseline.stamps, baseline.source_stamps):
            notes.pop(path, None)
        for memory in (self.versions, self.alike, self.shown or {}):
            memory.pop(path, None)
        if state:
            baseline.states[path] = state


def version_of(state: FileState | None) -> str:
    """Without the parts of the mode that git does not keep."""
    return f"{state.kind} {state.mode & 0o100:o} {state.sha256}{state.target}" if state else ""


def read_seen(store: Store) -> Seen:
    with suppress(FileNotFoundError, ValueError):
        return msgspec.convert(json.loads(store.seen.read_bytes()), Seen)
    return Seen()


def write_seen(store: Store, seen: Seen) -> None:
    write_json(store.seen, seen)


def prune_contents(store: Store, baseline: Baseline, seen: Seen, changes: Iterable[Change]) -> None:
    seen.originals &= {state.sha256 for state in baseline.states.values()}
    states = (state for change in changes for state in (change.before, change.after) if state)
    needed = seen.originals | {state.sha256 for state in states}
    with os.scandir(store.contents) as entries:
        for entry in entries:
            if entry.name not in needed and time.time() - entry.stat().st_mtime > KEPT_SECONDS:
                (store.contents / entry.name).unlink()
