"""The volumes that hold the sockets between a run's own containers. No workload gets one."""

from egress.backends.docker.engine import DockerEngine, explained
from egress.sandbox.run_lock import RunLock

_IN_MEMORY = {"type": "tmpfs", "device": "tmpfs", "o": "size=1m,mode=1777,nosuid,nodev,noexec"}
"""Any user may write there, as an engine may shift the ids of its containers."""


def create(engine: DockerEngine, run_lock: RunLock, role: str) -> str:
    name = f"egress-{run_lock.path.name}-{role}"
    with explained(f"create the {role} volume"):
        engine.api.create_volume(name, "local", _IN_MEMORY, run_lock.labels(role))
    return name
