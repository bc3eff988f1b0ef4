"""Takes a run's changes into the user's tree: all of them, or none."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.workspace import transaction
from egress.workspace.changes import Change, Changes, State, Store, is_folder
from egress.workspace.ignored import cache_of
from egress.workspace.tree import (
    ancestors,
    folded,
    in_turn,
    is_mount_point,
    never_written,
    parent_of,
    state_at,
)


@dataclass(frozen=True)
class Plan:
    root: Path
    steps: tuple[Change, ...]
    """What is still to do. A change that the tree already has is not among them."""
    conflicts: tuple[tuple[str, str], ...]


def plan(changes: Changes) -> Plan:
    root = _root(changes)
    wanted = {c.path: c for c in changes.changes if not c.withheld and not never_written(c.path)}
    steps: dict[str, Change] = {}
    conflicts: dict[str, str] = {}
    spellings, names_in = Counter(map(folded, wanted)), cache(partial(_names_in, root))
    for path, change in wanted.items():
        try:
            now = state_at(root, path)
            if now and spellings[folded(path)] > 1 and not _is_spelled_so(path, names_in):
                now = None
            if now == change.after or (is_folder(now, change.after) and not change.before):
                continue
            why = _conflict(root, change, now, wanted)
        except OSError as error:
            why = f"it cannot be read ({error.strerror})"
        if why:
            conflicts[path] = why
        else:
            steps[path] = replace(change, before=now)  # A folder's mode may differ.
    # A cache that the user's own tools have written in since stays as it is.
    if busy := {cache_of(path) for path in conflicts if wanted[path].ignored} - {None}:
        rest = tuple(c for c in changes.changes if not c.ignored or cache_of(c.path) not in busy)
        return plan(replace(changes, changes=rest))
    # Deepest first: a folder that holds something of the user's stays, and so do those above it.
    for path, change in reversed(list(steps.items())):
        if is_folder(change.before) and not is_folder(change.after):
            names = names_in(path)
            if any(f"{path}/{name}" not in steps for name in names) or is_mount_point(root / path):
                del steps[path]
                if change.after:
                    conflicts[path] = "it is a folder with files that are to stay"
    return Plan(root, tuple(steps.values()), tuple(sorted(conflicts.items())))


def _names_in(root: Path, path: str) -> set[str]:
    with parent_of(root, f"{path or '.'}/.") as (folder, _):
        return set(os.listdir(folder))  # noqa: PTH208 - a descriptor, so that no link counts


def _is_spelled_so(path: str, names_in: Callable[[str], set[str]]) -> bool:
    """Where case does not matter, a file that is renamed from `a` to `A` is found by both names."""
    steps = (each.rpartition("/") for each in reversed((path, *ancestors(path))))
    return all(name in names_in(folder) for folder, _, name in steps)


def _conflict(
    root: Path, change: Change, now: State | None, wanted: dict[str, Change]
) -> str | None:
    if now != change.before and not is_folder(now, change.before):
        verb = "deleted" if not now else "changed" if change.before else "created"
        return f"it was {verb} here after the run began"
    parent = change.path.rpartition("/")[0]
    if now or not parent:
        return None
    if is_folder(wanted[parent].after if parent in wanted else state_at(root, parent)):
        return None
    return "its folder is no longer a folder here"


def undo_interrupted(changes: Changes) -> bool:
    """Whichever run's `apply` was killed in this tree. Says whether there was one."""
    with in_turn(root := _root(changes)):
        return transaction.undo_interrupted(root)


def apply(folder: RunFolder, changes: Changes) -> Plan:
    """Plans afresh, as the tree may have changed while the user read. A conflict stops it."""
    with in_turn(root := _root(changes)):
        transaction.undo_interrupted(root)
        found = plan(changes)
        if found.steps and not found.conflicts:
            transaction.write(root, found.steps, Store(folder).contents)
    return found


def _root(changes: Changes) -> Path:
    root = Path(changes.source)
    if not root.is_dir():
        raise EgressError(f"The workspace {str(root)!r} is gone. Put it back, and apply again.")
    return root
