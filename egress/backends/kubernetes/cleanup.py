"""Removing a run's objects from its cluster, at its end or after its process was killed.

usage: python -m egress.backends.kubernetes.cleanup RUN_LOCK...

Only a run whose lock is on this machine, and free, counts as dead. The runs of other clients are
never touched: the cluster removes a dead one by itself, through its Job.
"""

import fcntl
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from egress.audit.folder import RunFolder, writing_state
from egress.backends.kubernetes.manifests import (
    GATEWAY,
    GRACE_SECONDS,
    longest_life,
    object_name,
    selector,
)
from egress.errors import EgressError
from egress.sandbox.run_folders import WORKSPACE_NOTE, collect_changes
from egress.sandbox.run_lock import (
    CLEANER,
    CLUSTER_NOTE,
    RunLock,
    is_held,
    run_locks_directory,
    start_detached,
)
from egress.workspace.changes import Store

if TYPE_CHECKING:
    from egress.backends.kubernetes.cluster import Cluster

GONE_SECONDS = 60
POLL_SECONDS = 0.1
# -P: the current folder may be one that a workload can write modules in.
_CLEAN = (sys.executable, "-P", "-m", "egress.backends.kubernetes.cleanup")


class Note(Struct):
    """Where a run's objects are. It is in its lock's folder from before the first is made."""

    server: str
    context: str | None
    namespace: str
    gone_by: float
    """The time by which the cluster has removed them by itself, whatever state they were in."""


def clean_if_killed(lock: RunLock, cluster: "Cluster", timeout: float) -> subprocess.Popen[bytes]:
    """Gives a shell that waits for its input to close. A line sends it away."""
    note = Note(
        cluster.server, cluster.context, cluster.namespace, time.time() + longest_life(timeout)
    )
    with writing_state():
        (lock.path / CLUSTER_NOTE).write_bytes(msgspec.json.encode(note))
    return start_detached("/bin/sh", "-c", CLEANER, lock.path, *_CLEAN, lock.path)


def remove_objects(cluster: "Cluster", lease: str) -> None:
    """Returns once they are gone. The policies go last, and never while a pod is left."""

    def delete_all(resource: str) -> list[str]:
        found = [each["metadata"] for each in cluster.find(resource, labelSelector=selector(lease))]
        for each in found:
            grace = each.get("deletionGracePeriodSeconds", math.inf)
            if resource != "pods" or grace > GRACE_SECONDS:
                cluster.delete(resource, each["name"])
        return [each["name"] for each in found]

    began = time.monotonic()
    cluster.delete("jobs", object_name(lease, GATEWAY))
    while left := delete_all("pods"):
        if (waited := time.monotonic() - began) > GONE_SECONDS:
            raise EgressError(
                f"the pod {left[0]} is deleted, but its node has not confirmed that it has ended."
            )
        time.sleep(max(POLL_SECONDS, waited / 10))
    delete_all("networkpolicies")


def remove_dead_runs() -> list[str]:
    """Gives their names. With no dead run on a cluster, it needs neither cluster nor client."""
    removed, problems = [], []
    for path in _locks():
        try:
            if remove_if_dead(path):
                removed.append(path.name)
        except (EgressError, OSError) as error:
            problems.append(f"{path}: {error}")
    if problems:
        raise EgressError("could not clean up after every dead run:\n" + "\n".join(problems))
    return removed


def remove_dead_runs_in_passing(cluster: "Cluster") -> None:
    """For a run that has its own work. It leaves those of its cluster to another process."""
    noted = ((path, _read_note(path)) for path in _locks() if not is_held(path))
    if dead := [path for path, note in noted if note and note.server == cluster.server]:
        # By a shell that returns at once, so that there is no child to wait for.
        start_detached("/bin/sh", "-c", '"$@" &', "sh", *_CLEAN, *dead).communicate()


def remove_if_dead(path: Path) -> bool:
    """Its workspace is fetched and collected first."""
    with _if_dead(path) as is_dead:
        if is_dead:
            _collect(path)
            if note := _current_note(path):
                _remove_noted(note, path.name)
            shutil.rmtree(path, ignore_errors=True)
        return is_dead


def collect_if_dead(path: Path) -> None:
    """For `diff` and `apply`, which need the cluster only while the work is there."""
    with _if_dead(path) as is_dead:
        if is_dead:
            _collect(path)


def _locks() -> list[Path]:
    notes = run_locks_directory().resolve().glob(f"[!.]*/{CLUSTER_NOTE}")
    return sorted(note.parent for note in notes)


@contextmanager
def _if_dead(path: Path) -> Iterator[bool]:
    """It waits for whoever else is cleaning up after this run, and for nobody else."""
    try:
        turn = (path / CLUSTER_NOTE).open("rb")
    except FileNotFoundError:
        yield False
        return
    with turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield not is_held(path) and path.exists()


def _read_note(path: Path) -> Note | None:
    """None if the run died while it wrote that, and so before it had made anything."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((path / CLUSTER_NOTE).read_bytes(), type=Note)
    return None


def _current_note(path: Path) -> Note | None:
    """None if the run can have nothing on its cluster any more."""
    return note if (note := _read_note(path)) and time.time() < note.gone_by else None


def _collect(path: Path) -> None:
    from egress.backends.kubernetes.rescue import POD_IS_GONE, has_work_in_pod, rescue
    from egress.workspace.mirror_notes import give_up

    if not (link := path / WORKSPACE_NOTE).exists():
        return
    if has_work_in_pod(path) and (note := _current_note(path)):
        try:
            with closing(_cluster_of(note)) as cluster:
                rescue(cluster, path)
        except EgressError as error:
            raise EgressError(
                f"{error} The workspace's changes may still be in their pod at {note.server}, "
                "so try again soon."
            ) from None
    folder = RunFolder(link.resolve())
    give_up(Store(folder), POD_IS_GONE)
    collect_changes(folder)


def _cluster_of(note: Note) -> "Cluster":
    from egress.backends.kubernetes.cluster import Cluster

    if (cluster := Cluster(note.namespace, note.context)).server != note.server:
        cluster.close()
        raise EgressError(f"KUBECONFIG now leads to {cluster.server}.")
    return cluster


def _remove_noted(note: Note, lease: str) -> None:
    try:
        with closing(_cluster_of(note)) as cluster:
            remove_objects(cluster, lease)
    except EgressError as error:
        raise EgressError(
            f"{error} The cluster at {note.server} removes the run by itself, so this folder can "
            "be deleted."
        ) from None


def main(*run_locks: str) -> None:
    for path in run_locks:
        with suppress(EgressError, OSError):  # `egress clean` would say what went wrong.
            remove_if_dead(Path(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
