"""What runs leave in their folders: half a workspace's copy, changes to collect, old logs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from egress.audit.folder import LOG_NAME, RunFolder, runs_directory, unsent_directory
from egress.audit.reader import is_live
from egress.errors import EgressError
from egress.notices import say
from egress.sandbox.run_lock import RunLock, run_locks_directory, start_detached
from egress.workspace.changes import Store

WORKSPACE_NOTE = "workspace-of"
"""In a run lock's folder: a link to the run folder, if that holds a workspace's copy."""
VOLUME_NOTE = "volume.json"
"""In a workspace's store, while an engine has a volume for it."""


@contextmanager
def copying_in(run_lock: RunLock, folder: RunFolder) -> Iterator[None]:
    """Half a copy is of no use, and may hold secrets yet. It goes at once if we are killed."""
    (run_lock.path / WORKSPACE_NOTE).symlink_to(folder.path)
    with removed_if_killed(Store(folder).path):
        yield


@contextmanager
def removed_if_killed(path: Path) -> Iterator[None]:
    remover = start_detached("/bin/sh", "-c", 'read -r x || rm -rf "$0"', path)
    try:
        yield
    finally:
        remover.communicate(b"done\n")


def unfinished() -> list[RunFolder]:
    """Runs that were killed, or whose disk filled, after they had given up their run lock."""
    folders = (RunFolder(entry.resolve()) for entry in runs_directory().glob("*"))
    ended = [folder for folder in folders if Store(folder).is_unfinished() and has_ended(folder)]
    held = locks_by_folder()
    return [folder for folder in dict.fromkeys(ended) if folder.path not in held]


def has_ended(folder: RunFolder) -> bool:
    """An empty log is that of a gateway which is still starting."""
    return folder.log.exists() and folder.log.stat().st_size > 0 and not is_live(folder.log)


def locks_by_folder() -> dict[Path, Path]:
    """For each run folder with a workspace, the run lock that answers for it."""
    run_locks = run_locks_directory().resolve().glob("[!.]*")
    notes = (run_lock / WORKSPACE_NOTE for run_lock in run_locks)
    return {note.resolve(): note.parent for note in notes if note.exists()}


def collect_changes(folder: RunFolder) -> None:
    """A killed run's changes come back for review like any other's."""
    from egress.workspace.collect import collect
    from egress.workspace.tree import remove

    store = Store(folder)
    if store.baseline.exists():
        collect(folder)
    elif store.is_unfinished():
        remove(store.path)  # Half a copy, which no workload has seen.


def remove_old_runs(seconds: float) -> list[str]:
    """A folder that the user named with --run-dir is theirs: it is only taken off the list."""
    from egress.workspace.tree import remove

    removed = []
    unsent = {path.name.partition("-")[0] for path in unsent_directory().glob("*")}
    for entry in sorted(runs_directory().glob("*")):
        log = entry / LOG_NAME
        changed = (log.stat() if log.exists() else entry.lstat()).st_mtime
        if is_live(log) or time.time() - changed < seconds:
            continue
        if (Store(RunFolder(entry)).path / VOLUME_NOTE).exists():
            continue  # It alone knows where the run's work is.
        if entry.name in unsent and log.exists():
            say(
                f"run {entry.name} is kept: a collector lacks its log. Try `egress export --resend`"
            )
            continue
        if entry.is_symlink() or entry.is_dir():
            if not remove(entry):
                raise EgressError(f"cannot remove {entry}. Check who owns its files.")
            removed.append(entry.name)
    return removed
