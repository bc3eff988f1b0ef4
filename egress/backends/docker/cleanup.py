"""Removing what a run made in the engine: at its end, or later if it was killed.

usage: python -m egress.backends.docker.cleanup RUN_LOCK...
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docker.errors import NotFound

from egress.audit.folder import RunFolder
from egress.backends.docker import workspace_volume
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.images import kept
from egress.backends.docker.ownership import restore
from egress.backends.docker.turns import Taken, give_up, turn
from egress.backends.docker.volumes import engine_volumes, remove_volume
from egress.errors import EgressError
from egress.sandbox.run_folders import (
    WORKSPACE_NOTE,
    collect_changes,
    has_ended,
    locks_by_folder,
    unfinished,
)
from egress.sandbox.run_lock import (
    CLUSTER_NOTE,
    HOLDER_LABEL,
    LABEL,
    ROLE_LABEL,
    RunLock,
    is_held,
    locked,
    run_locks_directory,
    start_detached,
    this_holder,
)

if TYPE_CHECKING:
    from egress.sandbox.named import NamedSandbox


def remove_objects(engine: DockerEngine, lock_path: Path) -> None:
    """By label, so that whatever a failed start had got as far as making goes too.

    A named sandbox's container is made an image first. If that fails, it alone stays: `NotKept`.
    """
    label = f"{LABEL}={lock_path}"

    def remove_network(network: str) -> None:
        with suppress(NotFound):
            engine.api.remove_network(network)

    def remove_networks() -> None:
        networks = engine.api.networks(filters={"label": label})
        list(pool.map(remove_network, [found["Id"] for found in networks]))

    with explained("clean up after a run"), ThreadPoolExecutor(6) as pool:
        volumes = pool.submit(engine_volumes, engine, label)
        containers = engine.created(label)
        named = list(filter(kept.key_of, containers))
        for container in named:
            kept.stop(engine, container["Id"])
        keeping = [pool.submit(kept.keep_and_remove, engine, each) for each in named]
        others = [each for each in containers if each not in named]
        if engine.is_podman:
            _remove_in_order(engine, others, keeping)
        else:
            list(pool.map(engine.remove, [each["Id"] for each in others]))
        removing = pool.submit(remove_networks)
        try:
            for each in keeping:
                each.result()
            list(pool.map(partial(remove_volume, engine), [v["Name"] for v in volumes.result()]))
        finally:
            removing.result()


def _remove_in_order(
    engine: DockerEngine, containers: list[dict[str, Any]], keeping: list[Future[None]]
) -> None:
    """Podman removes with the tripwire all that share its namespaces, even one that is not kept
    yet, and two removals of one container can fail or hang."""
    tripwires = [each for each in containers if each["Labels"].get(ROLE_LABEL) == "tripwire"]
    for each in containers:
        if each not in tripwires:
            engine.remove(each["Id"])
    for each in tripwires:
        kept.stop(engine, each["Id"])
    for image in keeping:
        image.result()
    for each in tripwires:
        engine.remove(each["Id"])


def remove_and_restore(engine: DockerEngine, run_lock: RunLock) -> None:
    """Once the workload is dead, the user's files are theirs again, and its work comes back."""
    try:
        remove_objects(engine, run_lock.path)
    except kept.NotKept:
        restore(engine, run_lock)
        workspace_volume.finish_for(engine, run_lock)
        raise
    restore(engine, run_lock)
    workspace_volume.finish_for(engine, run_lock)


def dead_start_of(named: "NamedSandbox") -> Path | None:
    """The lock of a start that has not been cleaned up after. It may be live."""
    return named.run_lock or workspace_volume.lock_of_unpulled(named)


def finish_dead_start(named: "NamedSandbox") -> None:
    """Cleans up after its dead run, if it has one, or waits for whoever does. Its files last."""
    if path := dead_start_of(named):
        with closing(DockerEngine()) as engine:
            _remove_if_dead(engine, path, own=True)


def remove_files(named: "NamedSandbox") -> None:
    """Its images and volumes, and all that a dead run of it left. For whoever has claimed it."""
    from egress.backends.docker.kept_files import KeptFiles

    with closing(DockerEngine()) as engine:
        workspace_volume.give_up(engine, named)
        if workspace_volume.read_note(named):
            finish_dead_start(named)  # It says which engine has the work.
        KeptFiles(engine, named).remove()
        finish_dead_start(named)
        workspace_volume.remove_volumes_of(engine, named)


def remove_dead_runs(engine: DockerEngine, *, in_passing: bool = False) -> list[str]:
    """Removes what dead runs left, and gives their names. Live runs are never touched.

    `in_passing` is for a run that has its own work: it leaves what is slow to another process.
    """
    with explained("look for what dead runs left"):
        found = engine.created(LABEL) + engine.api.networks(filters={"label": LABEL})
        found += engine_volumes(engine, LABEL)
    locks = run_locks_directory().resolve().glob("[!.]*")
    own = {path for path in locks if not (path / CLUSTER_NOTE).exists()}
    elsewhere = {Path(entry["Labels"][LABEL]) for entry in filter(_may_live_elsewhere, found)}
    found = [entry for entry in found if Path(entry["Labels"][LABEL]) not in elsewhere]
    paths = own | {Path(entry["Labels"][LABEL]) for entry in found}
    slow: set[Path] = set()
    if in_passing:
        slow = {Path(entry["Labels"][LABEL]) for entry in found if kept.key_of(entry)}
        slow |= set(filter(workspace_volume.has_volume, own))
    removed, problems, for_later = [], [], []
    for path in sorted(paths):
        try:
            if in_passing and is_held(path):
                continue
            if path in slow:
                for_later.append(path)
            elif _remove_if_dead(engine, path, path in own, wait=not in_passing):
                removed.append(path.name)
        except Taken:
            if path in own:  # A clean-up from another state folder leaves our part undone.
                for_later.append(path)
        except (EgressError, OSError) as error:
            problems.append(f"{path}: {error}")  # One stubborn run must not shield the rest.
    if for_later:
        _remove_in_the_background(for_later)
    for folder in unfinished():
        try:
            if not (lock := workspace_volume.lock_of_unpulled(folder)):
                collect_changes(folder)
            elif in_passing or not _remove_if_dead(engine, lock, own=True):
                continue
            removed.append(folder.path.name)
        except (EgressError, OSError) as error:
            problems.append(f"{folder.path}: {error}")
    if problems:
        raise EgressError("could not clean up after every dead run:\n" + "\n".join(problems))
    return removed


def _may_live_elsewhere(entry: Mapping[str, Any]) -> bool:
    """For an object in the engine's lists. A lock that is not here says nothing of another's run.

    Machines that were cloned have one holder, but a gateway runs only while its host does.
    """
    labels = entry["Labels"]
    if os.path.lexists(labels[LABEL]):
        return False
    has_gateway = labels.get(ROLE_LABEL) == "gateway" and entry.get("State") == "running"
    return has_gateway or labels.get(HOLDER_LABEL, this_holder()) != this_holder()


def _remove_in_the_background(paths: list[Path]) -> None:
    # By a shell that returns at once, so that there is no child to wait for.
    # -P: the current folder may be one that a workload can write modules in.
    clean = (sys.executable, "-P", "-m", __name__, *map(str, paths))
    start_detached("/bin/sh", "-c", '"$@" &', "sh", *clean).communicate()


def turn_name(lock_path: Path) -> str:
    return f"egress-cleanup-{hashlib.sha256(bytes(lock_path)).hexdigest()[:16]}"


def _remove_if_dead(engine: DockerEngine, path: Path, own: bool, *, wait: bool = True) -> bool:
    name = turn_name(path)
    with turn(name) if wait else turn(name, give_up):
        if is_held(path):
            return False
        # Before its lock is taken, under which the sandbox would seem to be running.
        with explained("clean up after a run"), suppress(kept.NotKept):
            for container in filter(kept.key_of, engine.created(f"{LABEL}={path}")):
                kept.keep_and_remove(engine, container)
        return _remove_with_lock(engine, path, own)


def _remove_with_lock(engine: DockerEngine, path: Path, own: bool) -> bool:
    try:
        run_lock = RunLock.if_dead(path, own=own)
    except (FileNotFoundError, NotADirectoryError):
        remove_objects(engine, path)
        return True
    if run_lock is None:
        return False
    try:
        # Anyone with the engine can write a label, so only our own folders are acted on.
        if not own:
            remove_objects(engine, path)
        else:
            remove_and_restore(engine, run_lock)
            if (note := path / WORKSPACE_NOTE).exists():
                collect_changes(RunFolder(note.resolve()))
            shutil.rmtree(path, ignore_errors=True)
    finally:
        run_lock.abandon()
    return True


def collect_if_dead(folder: RunFolder) -> None:
    """For `diff` and `apply`, which should not need an `egress clean` first."""
    if (lock := locks_by_folder().get(folder.path.resolve())) and (lock / CLUSTER_NOTE).exists():
        from egress.backends.kubernetes import cleanup as on_clusters

        on_clusters.collect_if_dead(lock)
        return
    if has_ended(folder):
        workspace_volume.lock_of_unpulled(folder)
    if folder.path.resolve() not in locks_by_folder():
        if has_ended(folder):
            collect_changes(folder)
        return
    # Its containers go first, and its files may still be the workload's.
    with closing(DockerEngine()) as engine, locked(run_locks_directory().parent):
        if path := locks_by_folder().get(folder.path.resolve()):
            _remove_if_dead(engine, path, own=True)


def main(*run_locks: str) -> None:
    with closing(DockerEngine()) as engine:
        for path in map(Path, run_locks):
            with suppress(EgressError, OSError, Taken):  # `egress clean` would say what went wrong.
                own = path.parent == run_locks_directory().resolve()
                _remove_if_dead(engine, path, own, wait=own)


if __name__ == "__main__":
    main(*sys.argv[1:])
