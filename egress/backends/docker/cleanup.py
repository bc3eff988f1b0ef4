"""Removing what a run made in the engine: at its end, or later if it was killed."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from docker.errors import NotFound

from egress.audit.folder import LOG_NAME, RunFolder, runs_directory
from egress.audit.reader import is_live
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.ownership import restore
from egress.errors import EgressError
from egress.sandbox.run_lock import LABEL, RunLock, locked, run_locks_directory
from egress.workspace.changes import Store

WORKSPACE_NOTE = "workspace-of"
"""In a run lock's folder: a link to the run folder, if that holds a workspace's copy."""


def remove_objects(engine: DockerEngine, lock_path: Path) -> None:
    """By label, so that whatever a failed start had got as far as making goes too."""
    label = f"{LABEL}={lock_path}"

    def remove_network(network: str) -> None:
        with suppress(NotFound):
            engine.api.remove_network(network)

    with explained("clean up after a run"), ThreadPoolExecutor(4) as pool:
        list(pool.map(engine.remove, [found["Id"] for found in engine.created(label)]))
        networks = engine.api.networks(filters={"label": label})
        list(pool.map(remove_network, [found["Id"] for found in networks]))


@contextmanager
def copying_in(run_lock: RunLock, folder: RunFolder) -> Iterator[None]:
    """Half a copy is of no use, and may hold secrets yet. It goes at once if we are killed."""
    (run_lock.path / WORKSPACE_NOTE).symlink_to(folder.path)
    # A shell waits for its input to close.
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r x || rm -rf "$0"', Store(folder).path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as remover:
        try:
            yield
        finally:
            remover.communicate(b"done\n")


def sweep(engine: DockerEngine) -> list[str]:
    """Removes what dead runs left, and gives their names. Live runs are never touched."""
    with explained("look for what dead runs left"):
        found = engine.created(LABEL) + engine.api.networks(filters={"label": LABEL})
    own = set(run_locks_directory().resolve().glob("[!.]*"))
    swept, problems = [], []
    for path in sorted(own | {Path(entry["Labels"][LABEL]) for entry in found}):
        try:
            if _sweep_if_dead(engine, path, path in own):
                swept.append(path.name)
        except (EgressError, OSError) as error:
            problems.append(f"{path}: {error}")  # One stubborn run must not shield the rest.
    for folder in _unfinished():
        try:
            _finish(folder)
            swept.append(folder.path.name)
        except (EgressError, OSError) as error:
            problems.append(f"{folder.path}: {error}")
    if problems:
        raise EgressError("could not clean up after every dead run:\n" + "\n".join(problems))
    return swept


def sweep_in_turn(engine: DockerEngine) -> list[str]:
    """Waits for another `egress clean`, so that nothing is left when this one returns."""
    with locked(run_locks_directory().parent):
        return sweep(engine)


def _sweep_if_dead(engine: DockerEngine, path: Path, own: bool) -> bool:
    try:
        run_lock = RunLock.if_dead(path)
    except (FileNotFoundError, NotADirectoryError):
        remove_objects(engine, path)
        return True
    if run_lock is None:
        return False
    try:
        remove_objects(engine, path)
        # Anyone with the engine can write a label, so only our own folders are acted on.
        if own:
            restore(engine, run_lock)
            if (note := path / WORKSPACE_NOTE).exists():
                _finish(RunFolder(note.resolve()))
            shutil.rmtree(path, ignore_errors=True)
    finally:
        run_lock.abandon()
    return True


def collect_if_dead(folder: RunFolder) -> None:
    """For `diff` and `apply`, which should not need an `egress clean` first."""
    if folder.path.resolve() not in _locks_by_folder():
        if _has_ended(folder):
            _finish(folder)
        return
    # Its containers go first, and its files may still be the workload's.
    engine = DockerEngine()
    try:
        with locked(run_locks_directory().parent):
            if run_lock := _locks_by_folder().get(folder.path.resolve()):
                _sweep_if_dead(engine, run_lock, own=True)
    finally:
        engine.close()


def _unfinished() -> list[RunFolder]:
    """Runs that were killed, or whose disk filled, after they had given up their run lock."""
    folders = (RunFolder(entry.resolve()) for entry in runs_directory().glob("*"))
    ended = [folder for folder in folders if Store(folder).is_unfinished() and _has_ended(folder)]
    held = _locks_by_folder()
    return [folder for folder in dict.fromkeys(ended) if folder.path not in held]


def _has_ended(folder: RunFolder) -> bool:
    """An empty log is that of a gateway which is still starting."""
    return folder.log.exists() and folder.log.stat().st_size > 0 and not is_live(folder.log)


def _locks_by_folder() -> dict[Path, Path]:
    """For each run folder with a workspace, the run lock that answers for it."""
    run_locks = run_locks_directory().resolve().glob("[!.]*")
    notes = (run_lock / WORKSPACE_NOTE for run_lock in run_locks)
    return {note.resolve(): note.parent for note in notes if note.exists()}


def _finish(folder: RunFolder) -> None:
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
    removed = []
    for entry in sorted(runs_directory().glob("*")):
        log = entry / LOG_NAME
        changed = (log.stat() if log.exists() else entry.lstat()).st_mtime
        if is_live(log) or time.time() - changed < seconds:
            continue
        if entry.is_symlink():
            entry.unlink()
        elif entry.is_dir():
            _remove_tree(entry)
        else:
            continue
        removed.append(entry.name)
    return removed


def _remove_tree(root: Path) -> None:
    # A workspace's copy may hold read-only folders, as Go's module cache does.
    for folder, folders, _ in root.walk():
        for name in folders:
            (folder / name).chmod(0o700)
    shutil.rmtree(root)
