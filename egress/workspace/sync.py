"""Brings the user's later edits into a named sandbox's copy.

Each path goes in by one rename, and the baseline moves last. After a kill, what was written is the
same on both sides, and so the next `sync` finds nothing to do for it.
"""

import errno
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from egress.audit.folder import RunFolder
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.workspace.apply import plan, undo_interrupted
from egress.workspace.changes import (
    BESIDE,
    Baseline,
    Change,
    Changes,
    FileState,
    Store,
    is_folder,
    read_baseline,
    write_json,
)
from egress.workspace.collect import MAX_COMPARED_BYTES
from egress.workspace.copy_settings import CopySettings
from egress.workspace.copy_writer import CopyWriter
from egress.workspace.credential_search import Credentials
from egress.workspace.git import GitFailed, run_git
from egress.workspace.host_commits import HostBranches, HostCommits
from egress.workspace.host_edits import HostEdits
from egress.workspace.look import Still
from egress.workspace.originals import keep_originals
from egress.workspace.seen import Seen, read_seen, version_of, write_seen
from egress.workspace.selection import Selection
from egress.workspace.taken import count_from_taken
from egress.workspace.tree import CHUNK, ancestors, in_git, locked, open_below, remove, state_at

MAX_ALL_DELETED = 10
"""With no more files than this, a user may well have deleted or renamed every one."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Synced:
    """What a `sync` did. Paths are from the top of the workspace."""

    source: str
    changes: list[Change] = field(default_factory=list)
    """The user's edits that the copy now has."""
    merged: list[str] = field(default_factory=list)
    beside: list[tuple[str, str]] = field(default_factory=list)
    """Each path that could not be merged, and where the user's version of it is."""
    kept: list[str] = field(default_factory=list)
    """What one side deleted and the other changed. The copy has the changed one."""
    conflicts: list[tuple[str, str]] = field(default_factory=list)
    """Each path that was left as it is on both sides, and why."""
    branches: list[HostBranches] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    written: list[tuple[str, FileState | None]] = field(default_factory=list)
    """Every file and link that was written or deleted in the copy, with what is there now."""


def sync(
    store: Store,
    still: Still,
    settings: CopySettings,
    secrets: Mapping[str, Secret],
    selection: Selection,
    done: Synced,
    *,
    merge: bool,
) -> None:
    """Fills in `done` as it goes, so that the caller knows what was written even if this raises."""
    baseline, seen, credentials = read_baseline(store), read_seen(store), Credentials(secrets)
    stage = Store(RunFolder(store.path / "syncing"))
    if undo_interrupted(Changes(source=settings.source)):
        done.notices.append("An earlier apply stopped halfway, and has been undone.")
    count_from_taken(baseline, seen)
    try:
        remove(stage.path.parent)
        stage.path.parent.mkdir()
        store.contents.mkdir(exist_ok=True)
        edits = HostEdits(stage, baseline, settings, credentials, selection)
        with locked(Path(settings.source)):
            changes = edits.find()
        if not selection.only:
            _refuse_to_empty(baseline, changes)
        done.notices += edits.all_notices()
        _keep_for_merging(store, stage, changes, seen)
        writer = CopyWriter(store.copy, settings.owner)
        history = HostCommits(writer, stage.path, baseline, credentials, done.notices)
        with still():
            _Sync(store, stage.copy, writer, baseline, seen, done).run(changes, merge=merge)
            try:
                done.branches += filter(None, map(history.bring_in, sorted(baseline.tips)))
            finally:
                done.written += [(path, state_at(store.copy, path)) for path in history.written]
        seen.unmerged |= dict(done.beside)
        _take_notes(baseline, edits, is_whole=selection == Selection())
        write_json(store.baseline, baseline)
        write_seen(store, seen)
    except OSError as error:
        advice = "Free some space" if error.errno in _NO_ROOM else "Mend that"
        raise EgressError(
            f"Cannot bring your edits into {store.copy}: {error.strerror or error}. Nothing is "
            f"lost. {advice}, and sync again."
        ) from None
    finally:
        remove(stage.path.parent)


def _refuse_to_empty(baseline: Baseline, changes: Sequence[Change]) -> None:
    """A disk that is not mounted looks like that, and the copy may then be the only one."""
    files = {p for p, state in baseline.states.items() if state.kind == "file" and not in_git(p)}
    if len(files) > MAX_ALL_DELETED and files <= {c.path for c in changes if not c.after}:
        raise EgressError(
            f"{baseline.source} has none of the sandbox's {len(files):,} files now, so nothing "
            "was brought in. If you do mean to delete them there too, add --only '**'."
        )


def _keep_for_merging(store: Store, stage: Store, changes: Sequence[Change], seen: Seen) -> None:
    """The user may edit a file again before they commit it, and then no one else has this one."""
    for change in changes:
        if (after := change.after) and after.kind == "file" and after.size <= CHUNK:
            seen.originals.add(after.sha256)
            if not (target := store.contents / after.sha256).exists():
                shutil.copyfile(stage.copy / change.path, stage.path / "draft").rename(target)


def _take_notes(baseline: Baseline, edits: HostEdits, *, is_whole: bool) -> None:
    now = edits.baseline
    baseline.left_out = edits.left_out()
    baseline.guarded |= now.guarded
    for path, stamp in now.source_stamps.items():
        if baseline.states.get(path) == now.states.get(path):
            baseline.source_stamps[path] = stamp
    if is_whole:
        baseline.tracked, baseline.ignore_rules = now.tracked, now.ignore_rules


@dataclass
class _Sync:
    """The part for which the workload is frozen."""

    store: Store
    staged: Path
    writer: CopyWriter
    baseline: Baseline
    seen: Seen
    done: Synced

    def run(self, changes: Sequence[Change], *, merge: bool) -> None:
        found = plan(Changes(source=str(self.store.copy), changes=tuple(changes)))
        contested = {path for path, _ in found.conflicts}
        # What the user has put in a folder goes nowhere if the folder itself cannot be made.
        contested |= {
            step.path
            for step in found.steps
            if step.after and not contested.isdisjoint(ancestors(step.path))
        }
        failed = self._write([step for step in found.steps if step.path not in contested])
        for change in changes:
            why = failed.get(change.path)
            if change.path in contested:
                try:
                    why = self._settle(change, merge=merge)
                except OSError as error:
                    why = _unwritable(error)
            if why:
                self.done.conflicts.append((change.path, why))
            else:
                self.seen.move(self.baseline, change.path, change.after)

    def _write(self, steps: Sequence[Change]) -> dict[str, str]:
        """Gives the paths that could not be written, each with the reason."""
        failed = {}
        for step in reversed(steps):
            if step.before and (not step.after or is_folder(step.before) != is_folder(step.after)):
                try:
                    self.writer.delete(step.path, step.before)
                except OSError as error:
                    failed[step.path] = _unwritable(error)
                    continue
                if not is_folder(step.before):
                    self.done.written.append((step.path, None))
        for step in steps:
            try:
                if step.path not in failed:
                    self._put(step, step.path)
                    self.done.changes.append(step)
            except OSError as error:
                failed[step.path] = _unwritable(error)
        return failed

    def _put(self, change: Change, at: str) -> None:
        if change.after and is_folder(change.after):
            self.writer.make_folder(at, change.after.mode)
        elif change.after:
            self.writer.put(self.staged / change.path, at)
            self.done.written.append((at, change.after))

    def _settle(self, change: Change, *, merge: bool) -> str | None:
        """For a path that both sides changed. Says why it stays a conflict, if it does."""
        path, after, now = change.path, change.after, state_at(self.store.copy, change.path)
        is_alike = version_of(change.before) != version_of(now) == version_of(after)
        if is_alike or self.seen.came_from_workload(path, after):
            return None
        if not merge:
            return _describe(change, now)
        in_the_way = next(filter(self._is_no_folder, ancestors(path)), path if now else None)
        if not after or not in_the_way:
            if after:
                self.writer.make_way_to(path)
                self._put(change, path)
            self.done.kept.append(path)
        elif now and self._merge(change, now):
            self.done.merged.append(path)
        elif not is_folder(now, after):
            beside = self._free_name(in_the_way, change)
            self.writer.make_way_to(beside)
            self._put(change, beside)
            self.done.beside.append((path, beside))
        return None

    def _is_no_folder(self, path: str) -> bool:
        return bool((state := state_at(self.store.copy, path)) and state.kind != "folder")

    def _free_name(self, in_the_way: str, change: Change) -> str:
        """Or the one at which an interrupted `sync` has put the same."""
        for number in count(1):
            top = in_the_way + BESIDE + f"-{number}" * (number > 1)
            path = top + change.path.removeprefix(in_the_way)
            if top in self.baseline.states or state_at(Path(self.done.source), top):
                continue
            is_open = not any(map(self._is_no_folder, ancestors(path)))
            if is_open and state_at(self.store.copy, path) in (None, change.after):
                break
        return path

    def _merge(self, change: Change, now: FileState) -> bool:
        before, after = change.before, change.after
        if not (before and after) or any(
            state.kind != "file" or state.size > MAX_COMPARED_BYTES
            for state in (before, now, after)
        ):
            return False
        keep_originals(self.store, self.done.source, [change])
        ours, merged = self.staged.with_name("ours"), self.staged.with_name("merged")
        base, theirs = self.store.contents / before.sha256, self.staged / change.path
        with open_below(self.store.copy, change.path) as file:
            ours.write_bytes(file.read())
        content = None
        if before.sha256 in (now.sha256, after.sha256):  # One side changed only the mode.
            content = (theirs if now.sha256 == before.sha256 else ours).read_bytes()
        elif base.exists():
            with suppress(GitFailed):  # Its status is the number of conflicts.
                files, nowhere = map(str, (ours, base, theirs)), {"GIT_DIR": str(merged)}
                content = run_git("merge-file", "-p", *files, cwd=ours.parent, env=nowhere)
        if content is None:
            return False
        merged.write_bytes(content)
        merged.chmod(after.mode if now.mode == before.mode else now.mode)
        state = state_at(merged.parent, merged.name)
        self.writer.put(merged, change.path)
        self.done.written.append((change.path, state))
        return True


def _describe(change: Change, now: FileState | None) -> str:
    if not now:
        what = "it was deleted" if change.before else "its folder is gone"
        return f"you {'changed' if change.before else 'added'} it, and {what} in the sandbox"
    if not change.after:
        return "you deleted it, and it was changed in the sandbox"
    return f"it was {'changed' if change.before else 'created'} on both sides"


def _unwritable(error: OSError) -> str:
    if error.errno in _NO_ROOM:
        raise error
    return f"it cannot be written in the sandbox ({error.strerror})"
