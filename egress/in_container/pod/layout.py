"""The pod's one volume. Egress's containers see all of it, and the workload only parts."""

from egress.in_container.portable_python import portable_command

VOLUME = "/egress"
"""Where Egress's own containers have it."""
RUNTIME, SURVEY, CLIENTS, PLACED = "runtime", "runtime/survey", "clients", "placed"
HOME, WORKSPACE = "home", "workspace"
RUNTIME_IN_WORKLOAD = "/.egress"
ORIGINALS = "survey/originals.json"
SUPERVISORS_SOCKET = "supervisor.sock"
"""These two are in the runtime's folder."""
LAST_WORDS = "closed/message"
"""So is this, in a folder that nobody may enter. Kubernetes mounts a file there that any user may
write, and copies it into the pod's status."""
HOLDS_SOCKET = "hold.sock"
NO_WORKLOAD = "--no-workload"
"""For a relay that comes after the first, only to fetch the workspace."""
KEPT_SECONDS = 900
"""How long a pod waits for that: time to find another network, or to make room on a full disk."""


def placed(path: str) -> str:
    """Where the volume has the file that is mounted at `path` in the workload."""
    return PLACED + path


def in_runtime(folder: str, program: str, *arguments: str) -> list[str]:
    """The command for one of these programs in any image, given the runtime's folder there."""
    return portable_command(folder, f"{__package__}.{program}", *arguments)
