"""Fetching the workspace from a pod whose first connection is gone, by any process of the host's.

The workload died with that connection. The pod stays for KEPT_SECONDS, if nobody deletes it.
"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from egress.audit.folder import RunFolder, writing_state
from egress.backends.kubernetes import manifests, pod_states
from egress.backends.kubernetes.pod_link import RELAY, PodLink
from egress.errors import EgressError
from egress.in_container.pod import layout
from egress.sandbox.run_folders import WORKSPACE_NOTE
from egress.workspace.changes import Store
from egress.workspace.mirror import FolderLost, Mirror
from egress.workspace.mirror_notes import give_up, is_pull_owed

if TYPE_CHECKING:
    from egress.backends.kubernetes.cluster import Cluster

POD_IS_GONE = "its pod was gone before they could be fetched"
_NOTE = "workspace-in-pod.json"


class _Note(Struct):
    pod: str
    limit: int


def note_pod(lock: Path, pod: str, mirror: Mirror) -> None:
    """In the run's lock, before the workspace is first sent."""
    with writing_state():
        (lock / _NOTE).write_bytes(msgspec.json.encode(_Note(pod, mirror.limit)))


def has_work_in_pod(lock: Path) -> bool:
    """Whether deleting the run's pods could lose any."""
    return (lock / WORKSPACE_NOTE).exists() and is_pull_owed(_store(lock))


def rescue(cluster: "Cluster", lock: Path, why_gone: str = POD_IS_GONE) -> None:
    """Brings the work back, or notes that it is lost. If this raises, it may still be there."""
    if not has_work_in_pod(lock):
        return
    store, note = _store(lock), msgspec.json.decode((lock / _NOTE).read_bytes(), type=_Note)

    def is_there() -> bool:
        found = cluster.find("pods", fieldSelector=f"metadata.name={note.pod}")
        return any(pod_states.is_running(pod, RELAY) for pod in found)

    try:
        if is_there():
            relay = manifests.python("pod.relay", layout.VOLUME, layout.NO_WORKLOAD)
            with closing(PodLink(cluster.exec(note.pod, RELAY, relay), lambda _: None)) as link:
                Mirror(store, link.mirror, note.limit).pull(final=True)
                link.keep_work(False)
    except EgressError as error:
        if not isinstance(error, FolderLost) and is_there():
            raise
    give_up(store, why_gone)


def _store(lock: Path) -> Store:
    return Store(RunFolder((lock / WORKSPACE_NOTE).resolve()))
