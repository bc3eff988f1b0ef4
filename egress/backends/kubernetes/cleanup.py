"""Removing a run's objects from its cluster, at its end or after its process was killed.

Only a run whose lock is on this machine, and free, counts as dead. The runs of other clients are
never touched: the cluster removes a dead one by itself, through its Job.
"""

import json
import math
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from egress.backends.kubernetes.manifests import GRACE_SECONDS, selector
from egress.errors import EgressError
from egress.sandbox.run_lock import CLEANER, RunLock, locked, run_locks_directory, start_detached

if TYPE_CHECKING:
    from egress.backends.kubernetes.cluster import Cluster

NOTE = "cluster.json"
"""In a run's lock, from before its first object is made."""
GONE_SECONDS = 60
POLL_SECONDS = 0.2


def clean_if_killed(lock: RunLock, cluster: "Cluster") -> subprocess.Popen[bytes]:
    """Gives a shell that waits for its input to close. A line sends it away."""
    where = {"server": cluster.server, "context": cluster.context, "namespace": cluster.namespace}
    (lock.path / NOTE).write_text(json.dumps(where))
    # -P: the current folder may be one that a workload can write modules in.
    clean = (sys.executable, "-P", "-m", __name__, lock.path)
    return start_detached("/bin/sh", "-c", CLEANER, lock.path, *clean)


def remove_objects(cluster: "Cluster", lease: str) -> None:
    """Returns once they are gone. The policies go last, and never while a pod is left."""

    def delete_all(resource: str) -> list[str]:
        found = [each["metadata"] for each in cluster.find(resource, labelSelector=selector(lease))]
        for each in found:
            if (
                resource != "pods"
                or each.get("deletionGracePeriodSeconds", math.inf) > GRACE_SECONDS
            ):
                cluster.delete(resource, each["name"])
        return [each["name"] for each in found]

    began = time.monotonic()
    delete_all("jobs")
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
    for note in sorted(run_locks_directory().resolve().glob(f"[!.]*/{NOTE}")):
        try:
            if remove_if_dead(note.parent):
                removed.append(note.parent.name)
        except (EgressError, OSError) as error:
            problems.append(f"{note.parent}: {error}")
    if problems:
        raise EgressError("could not clean up after every dead run:\n" + "\n".join(problems))
    return removed


def remove_if_dead(path: Path) -> bool:
    try:
        lock = RunLock.if_dead(path)
    except FileNotFoundError:
        return False
    if lock is None:
        return False
    try:
        with suppress(FileNotFoundError, ValueError):  # It died before it had made anything.
            _remove_noted(json.loads((path / NOTE).read_text()), path.name)
    except BaseException:
        lock.abandon()
        raise
    lock.end()
    return True


def _remove_noted(where: dict[str, str], lease: str) -> None:
    from egress.backends.kubernetes.cluster import Cluster

    with closing(Cluster(where["namespace"], where["context"])) as cluster:
        if cluster.server != where["server"]:
            raise EgressError(
                f"it ran on {where['server']}, and KUBECONFIG now leads to {cluster.server}. That "
                "cluster removes the run by itself, so this folder can be deleted."
            )
        remove_objects(cluster, lease)


if __name__ == "__main__":
    with locked(run_locks_directory().parent):  # As `egress clean` does.
        remove_if_dead(Path(sys.argv[1]))
