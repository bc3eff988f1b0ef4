"""The changes so far in a copy that is still in use. The copy itself is only read.

The caller keeps other commands away from the store, and gives `still`: a block in which the
workload cannot run.
"""

import errno
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from egress.errors import EgressError
from egress.workspace import commits, hazards
from egress.workspace.changes import (
    ENVIRONMENT,
    IN_GIT,
    SETTLED_SECONDS,
    STAGE,
    Baseline,
    Bundle,
    Change,
    Changes,
    Store,
    is_folder,
    read_baseline,
    stamp,
    write_json,
)
from egress.workspace.collect import Collector
from egress.workspace.copy_settings import read_settings
from egress.workspace.git import REF_FILE, GitFailed, ScratchRepository
from egress.workspace.ignored import cache_of
from egress.workspace.mirror_notes import note_loss_told
from egress.workspace.originals import keep_originals
from egress.workspace.seen import Seen, prune_contents, read_seen, version_of, write_seen
from egress.workspace.selection import Selection
from egress.workspace.taken import count_from_taken, note_committed
from egress.workspace.tree import in_git, open_below, open_file, remove, state_at, transfer
from egress.workspace.users_repository import UsersRepository

Still = Callable[[], AbstractContextManager[object]]


def look(
    store: Store, still: Still, selection: Selection, keep: Callable[[Change], bool]
) -> Changes:
    """The new contents that `keep` asks for are copied out, and stay as they are now."""
    baseline, seen = read_baseline(store), read_seen(store)
    count_from_taken(baseline, Seen(versions=dict(seen.versions), committed=seen.committed))
    if store.settings.exists():
        settings = read_settings(store)
        baseline.disk = settings.disk
        for path in settings.policy_files:
            hazards.guard(baseline.guarded, Path(baseline.source), Path(path), hazards.POLICY)
    with _explained(store):
        store.contents.mkdir(exist_ok=True)
        with still():
            found = _LiveCollector(store, baseline, seen).run()
            found = replace(found, changes=tuple(_new_to_the_user(found, seen)))
            chosen = selection.of(found)
            kept = [c for c in chosen.changes if c.withheld != ENVIRONMENT and keep(c)]
            for change in kept:
                _copy_out(store, change)
        keep_originals(store, found.source, kept)
        prune_contents(store, baseline, seen, found.changes)
        write_seen(store, seen)
    return chosen


def note_shown(store: Store, changes: Changes) -> None:
    seen = read_seen(store)
    seen.shown = (seen.shown or {}) | {change.path: change.after for change in changes.changes}
    with _explained(store):
        write_seen(store, seen)


def not_as_shown(store: Store, changes: Iterable[Change]) -> list[Change]:
    """Those that the user's last `diff` did not show as they are now. None if there was none."""
    if (shown := read_seen(store).shown) is None:
        return []
    reviewed = (c for c in changes if not c.withheld and not (c.ignored and cache_of(c.path)))
    return [c for c in reviewed if c.path not in shown or shown[c.path] != c.after]


def replacing_unmerged(store: Store, changes: Sequence[Change]) -> list[Change]:
    """Those that replace a version of the user's which `sync` put beside, and do not bring it."""
    unmerged, taken = read_seen(store).unmerged, {c.path for c in changes if c.after}
    return [c for c in changes if c.path in unmerged and unmerged[c.path] not in taken]


def note_applied(store: Store, changes: Changes) -> None:
    """Moves the baseline for these changes, which the user's folder now has."""
    baseline, seen, source = read_baseline(store), read_seen(store), Path(changes.source)
    for path, state in list(seen.alike.items()):
        with suppress(OSError):
            if version_of(state_at(source, path)) == version_of(state):
                seen.move(baseline, path, state)
    for change in changes.changes:
        path, after = change.path, change.after
        if change.withheld:
            # Git's settings are never applied, and the user has now been told of them.
            if change.withheld != IN_GIT or not in_git(path):
                continue
        elif change.ignored and cache_of(path) and not _has(source, change):
            continue  # The user's own tools have written in that cache, so it was left alone.
        seen.move(baseline, path, after)
        seen.unmerged.pop(path, None)
        if after and not change.ignored:
            seen.originals.add(after.sha256)
    count_from_taken(baseline, seen)
    seen.shown = seen.shown or None
    # Without this note the next look still finds that both sides are alike.
    with suppress(OSError):
        write_json(store.baseline, baseline)
        write_seen(store, seen)
        note_loss_told(store)


def _has(source: Path, change: Change) -> bool:
    with suppress(OSError):
        return state_at(source, change.path) == change.after
    return False


@contextmanager
def _explained(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EgressError(
            f"Cannot read the workspace's changes in {store.path}: {error.strerror or error}. "
            "They are safe there. Mend that, and try again."
        ) from None


def _new_to_the_user(found: Changes, seen: Seen) -> Iterator[Change]:
    """Without what the user's folder has already, and from the version that it has."""
    seen.alike, source = {}, Path(found.source)
    # What an interrupted `apply` has written will be undone.
    is_settled = not os.path.lexists(source / STAGE)
    for change in found.changes:
        path, before, after = change.path, change.before, change.after
        now = before
        if not change.withheld:
            if not change.ignored:
                seen.note_version(change)
            with suppress(OSError):
                now = state_at(source, path) if is_settled else before
        if now == after or version_of(before) != version_of(now) == version_of(after):
            seen.alike[path] = after
        elif now != before and seen.came_from_workload(path, now) and not is_folder(now, before):
            yield replace(change, before=now)
        else:
            yield change


def _copy_out(store: Store, change: Change) -> None:
    if not (after := change.after) or after.kind != "file":
        return
    target, draft = store.contents / after.sha256, store.contents / "draft"
    if target.exists():
        target.touch()
        return
    try:
        with open_below(store.copy, change.path) as file, draft.open("wb") as copy:
            if transfer(file, copy) != (after.size, after.sha256):
                store.seen.unlink(missing_ok=True)  # Its hash may have come from there.
                raise OSError(errno.EBUSY, f"{change.path!r} changed while it was being read")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class _LiveCollector(Collector):
    """Changes no mode and makes no link in the copy, and bundles only what the user lacks."""

    def __init__(self, store: Store, baseline: Baseline, seen: Seen) -> None:
        super().__init__(store, baseline)
        self._seen, self._hashes = seen, seen.hashes
        seen.hashes = {}

    def _make_readable(self, path: Path) -> None:
        """What the workload has shut is reported as unreadable, and stays shut."""

    def _content(self, path: str) -> tuple[int, str]:
        info, known = self._found[path], self._hashes.get(path)
        is_known = known and known[0] == stamp(info)
        size, digest = (info.st_size, known[1]) if known and is_known else super()._content(path)
        if time.time() - info.st_ctime > SETTLED_SECONDS:
            self._seen.hashes[path] = (stamp(info), digest)
        return size, digest

    def _bundle(self, directory: str, files: list[str], same: set[str], tag: str) -> Bundle | None:
        source, work_tree = self._store.copy / directory, self._work_tree(directory)
        users = UsersRepository.at(Path(self._baseline.source, work_tree))
        old = self._baseline.tips.get(directory, [])
        place = self._store.path / "scratch.git"
        # The same name each time, so that a line that was printed earlier still works.
        tag = f"-{hashlib.sha256(os.fsencode(directory)).hexdigest()[:12]}" * (directory != ".git")
        target = place.with_name(f"commits{tag}.bundle")
        remove(place)
        try:
            old = sorted({*users.tips(), *users.present(old)}) if users else old
            digest = _digest(source, files, [work_tree, *old])
            earlier, made = self._seen.bundles.get(directory, ("", None))
            if earlier == digest and (not made or target.exists()):
                return made
            self._seen.bundles.pop(directory, None)
            scratch = ScratchRepository(place, source, leaves_no_trace=True)
            if users:
                scratch.use_objects_of(users.objects())
            packs = (name for name in set(files) - same if name.startswith("objects/pack/"))
            same |= {name for name in packs if self._is_as_before(f"{directory}/{name}")}
            made = self._make_bundle(scratch, directory, files, same, old, target)
            if made and made.file != target.name:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if made and users and directory == ".git":
                note_committed(self._seen, scratch, old)
        except (GitFailed, OSError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._skipped[directory] = f"its commits could not be bundled ({error})"
            return None
        finally:
            remove(place)
        self._seen.bundles[directory] = (digest, made)
        return made


def _digest(git_dir: Path, files: list[str], more: list[str]) -> str:
    digest = hashlib.sha256(os.fsencode("\0".join(more)))
    for name in sorted(files):
        if REF_FILE.fullmatch(name) or commits.WORKTREE_HEAD.fullmatch(name):
            with open_file(git_dir / name) as file:
                digest.update(os.fsencode(f"\0{name}\0{transfer(file, None)[1]}"))
    return digest.hexdigest()
