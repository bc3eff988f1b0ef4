"""Removing what a run made in the engine: at its end, or later if it was killed."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from docker.errors import NotFound

from egress.audit.folder import RunFolder
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.ownership import restore
from egress.errors import EgressError
from egress.sandbox.run_folders import (
    WORKSPACE_NOTE,
    collect_changes,
    has_ended,
    locks_by_folder,
    unfinished,
)
from egress.sandbox.run_lock import LABEL, RunLock, locked, run_locks_directory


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


def remove_dead_runs(engine: DockerEngine) -> list[str]:
    """Removes what dead runs left, and gives their names. Live runs are never touched."""
    with explained("look for what dead runs left"):
        found = engine.created(LABEL) + engine.api.networks(filters={"label": LABEL})
    own = set(run_locks_directory().resolve().glob("[!.]*"))
    removed, problems = [], []
    for path in sorted(own | {Path(entry["Labels"][LABEL]) for entry in found}):
        try:
            if _remove_if_dead(engine, path, path in own):
                removed.append(path.name)
        except (EgressError, OSError) as error:
            problems.append(f"{path}: {error}")  # One stubborn run must not shield the rest.
    for folder in unfinished():
        try:
            collect_changes(folder)
            removed.append(folder.path.name)
        except (EgressError, OSError) as error:
            problems.append(f"{folder.path}: {error}")
    if problems:
        raise EgressError("could not clean up after every dead run:\n" + "\n".join(problems))
    return removed


def _remove_if_dead(engine: DockerEngine, path: Path, own: bool) -> bool:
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
                collect_changes(RunFolder(note.resolve()))
            shutil.rmtree(path, ignore_errors=True)
    finally:
        run_lock.abandon()
    return True


def collect_if_dead(folder: RunFolder) -> None:
    """For `diff` and `apply`, which should not need an `egress clean` first."""
    if folder.path.resolve() not in locks_by_folder():
        if has_ended(folder):
            collect_changes(folder)
        return
    # Its containers go first, and its files may still be the workload's.
    with closing(DockerEngine()) as engine, locked(run_locks_directory().parent):
        if path := locks_by_folder().get(folder.path.resolve()):
            _remove_if_dead(engine, path, own=True)
