"""After the workload is dead: finds what it changed, keeps that, and removes the copy."""

import errno
import hashlib
import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from egress.audit.attached import sha256_of
from egress.audit.folder import RunFolder, runs_directory
from egress.errors import EgressError
from egress.in_container.mirror_wire import MAX_DEPTH
from egress.workspace import commits, hazards
from egress.workspace.changes import (
    HOST_ONLY,
    NOT_PULLED,
    SPECIAL,
    TOO_DEEP,
    TOO_LARGE,
    UNREADABLE,
    WHOLE,
    Baseline,
    Bundle,
    Change,
    Changes,
    FileState,
    Store,
    counts,
    load_changes,
    read_baseline,
    read_changes,
    stamp,
    write_json,
)
from egress.workspace.git import REF_FILE, GitFailed, ScratchRepository, git_directories, run_git
from egress.workspace.git_logins import without_logins
from egress.workspace.ignored import find_ignored
from egress.workspace.linked import pointed_inside
from egress.workspace.mirror_notes import forget, is_pull_owed, read_notes
from egress.workspace.patterns import Patterns, from_top
from egress.workspace.signed import add_held_end, sign_changes
from egress.workspace.tree import (
    ancestors,
    folded,
    in_git,
    locked,
    never_written,
    open_below,
    open_file,
    permissions,
    remove,
    transfer,
)

MAX_REPOSITORIES = 100

MAX_COMPARED_BYTES = 16 * 2**20
"""The largest file whose changed lines are shown."""


@dataclass(frozen=True)
class ChangeSummary:
    folder: RunFolder
    changes: Changes

    def __str__(self) -> str:
        """Holds no name that the workload chose."""
        found = self.changes
        plain = [change for change in found.changes if not change.ignored]
        numbers = {
            "git-ignored path": len({change.ignored for change in found.changes} - {None}),
            "new commit": sum(bundle.commits for bundle in found.bundles),
            "new tag": sum(len(bundle.refs) for bundle in found.bundles if not bundle.commits),
            "warning": sum(1 for change in plain if change.warning or change.withheld),
            "skipped path": sum(path != WHOLE for path, _ in found.skipped),
        }
        parts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in numbers.items() if n]
        text = "; ".join(filter(None, [counts(c for c in plain if not c.withheld), *parts]))
        note = " What git ignores was discarded (sandbox.ignored: skip)." * bool(found.discarded)
        if lost := dict(found.skipped).get(WHOLE):
            note += f" {lost[0].upper()}{lost[1:]}."
        if not text:
            return f"Workspace: no changes{' came back' * bool(lost)}.{note}"
        path = self.folder.path
        run = path.name if path.parent == runs_directory() else shlex.quote(str(path))
        review = f"Review with `egress diff {run}`, then `egress apply {run}`."
        return f"Workspace: {text}.{note} {review}"


def collect(folder: RunFolder) -> ChangeSummary:
    """Can be called again after it was interrupted, and then goes on where it stopped."""
    store = Store(folder)
    try:
        with locked(store.path):
            add_held_end(folder)
            if store.baseline.exists():
                if not store.changes.exists():
                    _refuse_if_owed(store)
                    found = Collector(store, read_baseline(store)).run()
                    bundles = (_hashed(store, each) for each in found.bundles)
                    write_json(store.changes, replace(found, bundles=tuple(bundles)))
                _store_contents(store, load_changes(store.changes))
                sign_changes(folder)
                forget(store)
                store.seen.unlink(missing_ok=True)
                store.settings.unlink(missing_ok=True)
                store.baseline.unlink()
    except OSError as error:
        raise EgressError(
            f"Cannot collect the workspace's changes in {store.path}: {error.strerror}. They are "
            f"safe there. Mend that, and `egress diff {shlex.quote(str(folder.path))}` or "
            "`egress clean` goes on."
        ) from None
    return ChangeSummary(folder, read_changes(folder))


def _hashed(store: Store, bundle: Bundle) -> Bundle:
    return replace(bundle, sha256=sha256_of(store.path / bundle.file) or "")


def _refuse_if_owed(store: Store) -> None:
    if is_pull_owed(store):
        raise EgressError(
            f"The workspace's latest changes are still on the engine, and not yet in {store.copy}. "
            "Run `egress clean` where that engine can be reached, and it brings them back."
        )


class Collector:
    """Compares the copy with the baseline. Nothing in the copy is trusted."""

    def __init__(self, store: Store, baseline: Baseline) -> None:
        self._store, self._baseline = store, baseline
        self._found: dict[str, os.stat_result] = {}
        self._skipped: dict[str, str] = {}
        self._bytes_left = baseline.disk
        self._left_out = set(map(folded, baseline.left_out))

    def run(self) -> Changes:
        self._walk()
        self._note_what_was_not_pulled()
        old, stamps = self._baseline.states, self._baseline.stamps
        untouched = {path for path, info in self._found.items() if stamps.get(path) == stamp(info)}
        is_folder = {path: old[path].kind == "folder" for path in old.keys() - self._found.keys()}
        for path in self._found.keys() - untouched:
            mode = self._found[path].st_mode
            if not stat.S_ISDIR(mode) or old.get(path) != self._state(path):
                is_folder[path] = stat.S_ISDIR(mode)
        ignored = find_ignored(self._baseline, self._store.copy, self._found, is_folder)
        discarded = self._discarded(ignored)
        paths = filter(self._is_reviewed, is_folder.keys() - discarded)
        new: dict[str, FileState | None] = {}
        # Small files first, so that a huge sparse one cannot use up the limit.
        for path in sorted(paths, key=lambda path: (path in ignored, self._size(path), path)):
            new[path] = self._state(path) if path in self._found else None
        changes = [
            self._change(path, old.get(path), new[path], ignored.get(path))
            for path in sorted(new)
            if new[path] != old.get(path) and not self._is_skipped(path)
        ]
        bundles = self._bundles(untouched)
        return Changes(
            source=self._baseline.source,
            changes=tuple(changes),
            bundles=bundles,
            skipped=tuple(sorted(self._skipped.items())),
            discarded=len(discarded),
        )

    def _size(self, path: str) -> int:
        return self._found[path].st_size if path in self._found else 0

    def _discarded(self, ignored: dict[str, str]) -> set[str]:
        """Whatever was copied in also comes back."""
        if not self._baseline.skips_ignored:
            return set()
        keep = Patterns(from_top(self._baseline.keep, self._baseline.source))
        kept = {path for path in ignored if path in self._baseline.states or keep.covers(path)}
        return ignored.keys() - kept - {folder for path in kept for folder in ancestors(path)}

    def _walk(self) -> None:
        pending = [""]
        while pending:
            folder = pending.pop()
            try:
                self._make_readable(self._store.copy / folder)
                with os.scandir(self._store.copy / folder) as entries:
                    listed = {entry.name: entry.stat(follow_symlinks=False) for entry in entries}
            except OSError as error:
                if not folder:
                    raise
                self._skipped[folder] = f"{UNREADABLE} ({error.strerror})"
                continue
            for name, info in listed.items():
                path = f"{folder}/{name}" if folder else name
                if stat.S_IFMT(info.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                    self._skipped[path] = SPECIAL
                elif path.count("/") >= MAX_DEPTH:
                    self._skipped[path] = TOO_DEEP
                else:
                    self._found[path] = info
                    if stat.S_ISDIR(info.st_mode):
                        pending.append(path)

    def _note_what_was_not_pulled(self) -> None:
        if not self._store.mirror.exists():
            return
        notes = read_notes(self._store)
        for path, why in notes.skipped.items():
            self._skipped[path] = why + NOT_PULLED * (why != SPECIAL)
        if notes.lost:
            self._skipped[WHOLE] = f"the workload's later changes were lost: {notes.lost}"

    def _is_skipped(self, path: str) -> bool:
        """Not having seen something is not its deletion."""
        return bool(self._skipped) and any(p in self._skipped for p in (path, *ancestors(path)))

    def _is_reviewed(self, path: str) -> bool:
        """Of git's own files, only those that could run something are worth showing."""
        inside = in_git(path)
        if inside is None:
            return True
        if path in self._found and stat.S_ISDIR(self._found[path].st_mode):
            return False
        if inside.endswith(".sample") or inside.rpartition("/")[2] == "head":
            return False
        is_link = path in self._found and stat.S_ISLNK(self._found[path].st_mode)
        return is_link or bool(hazards.warning(path, FileState("file"), {}))

    def _state(self, path: str) -> FileState | None:
        info, at = self._found[path], self._store.copy / path
        if stat.S_ISDIR(info.st_mode):
            return FileState("folder", permissions(info))
        if stat.S_ISLNK(info.st_mode):
            target, before = os.readlink(at), self._baseline.states.get(path)  # noqa: PTH115 - as written
            is_ours = before and before.kind == "link" and target == HOST_ONLY + before.target
            return before if is_ours else FileState("link", target=target)
        if info.st_size > self._bytes_left:
            self._skipped[path] = TOO_LARGE
            return None
        self._bytes_left -= info.st_size
        try:
            self._make_readable(at)
            return FileState("file", permissions(info), *self._content(path))
        except OSError as error:
            self._skipped[path] = f"{UNREADABLE} ({error.strerror})"
            return None

    def _content(self, path: str) -> tuple[int, str]:
        with open_file(self._store.copy / path) as file:
            return transfer(file, None)

    def _change(
        self, path: str, before: FileState | None, after: FileState | None, ignored: str | None
    ) -> Change:
        withheld = never_written(path)
        if not withheld and self._covers_left_out(path):
            withheld = "it would replace something that was left out of the copy"
        warning = hazards.warning(path, after, self._baseline.guarded)
        return Change(path, before, after, warning, withheld, ignored)

    def _covers_left_out(self, path: str) -> bool:
        name = folded(path)
        return not self._left_out.isdisjoint((name, *ancestors(name)))

    def _bundles(self, untouched: set[str]) -> tuple[Bundle, ...]:
        files = [path for path, info in self._found.items() if stat.S_ISREG(info.st_mode)]
        bundles: list[Bundle] = []
        tried = 0
        for directory, inside in sorted(
            git_directories(files).items(), key=lambda d: (len(d[0]), d[0])
        ):
            same = {name for name in inside if f"{directory}/{name}" in untouched}
            refs = [
                n for n in inside if REF_FILE.fullmatch(n) or commits.WORKTREE_HEAD.fullmatch(n)
            ]
            if all(name in same or self._is_as_before(f"{directory}/{name}") for name in refs):
                continue
            tried += 1
            if tried > MAX_REPOSITORIES:
                self._skipped[directory] = f"over {MAX_REPOSITORIES} repositories changed"
            elif made := self._bundle(directory, inside, same, "" if tried == 1 else f"-{tried}"):
                bundles.append(made)
        return tuple(bundles)

    def _is_as_before(self, path: str) -> bool:
        """By content, since an interrupted collection has changed the stamps of what it linked."""
        before = self._baseline.states.get(path)
        if not before or before.size != self._size(path):
            return False
        with suppress(OSError):
            return self._content(path)[1] == before.sha256
        return False

    def _work_tree(self, directory: str) -> str:
        """Where to fetch into. A submodule's folder is the one whose `.git` file points here."""
        if directory.rpartition("/")[2] == ".git":
            return directory.removesuffix(".git").rstrip("/")
        for path in self._found:
            # Of a submodule that the user has, only their own pointer is believed.
            if path.endswith("/.git") and (
                directory not in self._baseline.tips or self._is_as_before(path)
            ):
                with suppress(OSError):
                    if pointed_inside(self._store.copy, path) == directory:
                        return path.removesuffix("/.git")
        return directory

    def _bundle(self, directory: str, files: list[str], same: set[str], tag: str) -> Bundle | None:
        place, source = self._store.path / f"rescued{tag}.git", self._store.copy / directory
        remove(place)
        try:
            for name in set(files) - same:
                self._make_readable(source / name)
            scratch, old = ScratchRepository(place, source), self._baseline.tips.get(directory, [])
            target = place.with_name(f"commits{tag}.bundle")
            made = self._make_bundle(scratch, directory, files, same, old, target)
        except (GitFailed, OSError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._skipped[directory] = (
                f"its commits could not be bundled ({error}); "
                f"its refs and objects are in workspace/{place.name} in the run folder"
            )
            return None
        if not made or made.file != place.name:
            remove(place)
        return made

    def _make_bundle(
        self,
        scratch: ScratchRepository,
        directory: str,
        files: list[str],
        same: set[str],
        old: list[str],
        target: Path,
    ) -> Bundle | None:
        source = self._store.copy / directory
        commits.fill(scratch, source, files, same)
        new = [name for name in files if f"{directory}/{name}" not in self._baseline.states]
        commits.take_lfs_objects(scratch, source, new)
        worktrees = commits.detached_worktrees(scratch, source, set(files) - same)
        if made := commits.bundle(scratch, old, worktrees, self._work_tree(directory), target):
            return replace(made, lfs=commits.keep_lfs_objects(scratch, target.with_suffix(".lfs")))
        return None

    def _make_readable(self, path: Path) -> None:
        """The workload may have taken away its own right to read. `path` is never a link."""
        info = path.lstat()
        if permissions(info) != info.st_mode & 0o777:
            with suppress(PermissionError):
                path.chmod(permissions(info))


def _store_contents(store: Store, changes: Changes) -> None:
    """Moves the new contents out of the copy, which needs no space. It may be repeated.

    What could not come back stays in the copy.
    """
    kept = changes.kept_in_copy()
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
