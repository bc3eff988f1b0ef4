"""The containers of the workload's pod. in_container/pod/ says what each of their programs does.

The workload's is a sidecar of the relay's, so the kubelet kills it when that one ends, whatever
has become of its own first process. None of them has a word or a variable of the user's.
"""

from collections.abc import Sequence

from egress.backends.kubernetes import manifests
from egress.backends.kubernetes.images import PodImages
from egress.backends.kubernetes.manifests import WORKLOAD, Contents, Object
from egress.backends.kubernetes.pod_link import RELAY
from egress.errors import EgressError
from egress.in_container.pod import layout
from egress.in_container.usage import tree_size
from egress.policy.model import SandboxSettings
from egress.sandbox.accounts import HOME, STAND_IN
from egress.sandbox.mounts import CLIENT_FILES, WORKSPACE

RELAY_RESOURCES = {
    # Its limit is for the list of a large workspace's files.
    "requests": {"cpu": "10m", "memory": "40Mi"},
    "limits": {"cpu": "2", "memory": "1Gi"},
}
SPARE_DISK = 2 * 10**9
_VOLUME = "egress"
_RUNTIME = layout.RUNTIME_IN_WORKLOAD


def ids_for(settings: SandboxSettings) -> tuple[int, int]:
    """A pod's are fixed before anything in its image can be read."""
    if not settings.user:
        return STAND_IN, STAND_IN
    user, _, group = settings.user.strip().partition(":")
    ids = (user, group or user)
    if not all(each.isascii() and each.isdigit() and int(each) < 2**31 for each in ids):
        raise EgressError(
            f"on Kubernetes --user takes ids, and {settings.user!r} has a name: a pod's user is "
            "fixed before its image can be read. Give UID or UID:GID, such as 1000:1000."
        )
    return int(ids[0]), int(ids[1])


def pod_contents(settings: SandboxSettings, images: PodImages, placed: Sequence[str]) -> Contents:
    """`placed` are the paths in the workload at which the host is to put a file."""
    whole = {_VOLUME: layout.VOLUME}
    laying_out = manifests.python("pod.runtime", layout.VOLUME, *placed)
    runtime = manifests.container("runtime", images.gateway, laying_out, mounts=whole)
    surveying = layout.in_runtime(_RUNTIME, "survey", f"{_RUNTIME}/{layout.ORIGINALS}", *placed)
    survey = manifests.container("survey", images.workload, surveying)
    survey["volumeMounts"] = [
        _mount(layout.RUNTIME, _RUNTIME),
        _mount(layout.SURVEY, f"{_RUNTIME}/survey", writable=True),
    ]
    holding = manifests.python("pod.hold", layout.VOLUME)
    relay = manifests.container(
        RELAY, images.gateway, holding, resources=RELAY_RESOURCES, mounts=whole
    )
    plain = {
        "stdin": False,
        "stdinOnce": False,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    first = [each | plain for each in (runtime, survey, _workload(settings, images, placed))]
    volumes = [{"name": _VOLUME, "emptyDir": {}}]
    return Contents([relay | plain], volumes, *ids_for(settings), init_containers=first)


def _workload(settings: SandboxSettings, images: PodImages, placed: Sequence[str]) -> Object:
    resources = manifests.workload_resources(settings.limits)
    # An eviction loses the work, so this is only for what our own measuring cannot see.
    copied = tree_size(settings.workspace) if settings.workspace else 0
    resources["limits"]["ephemeral-storage"] = str(2 * settings.limits.disk + copied + SPARE_DISK)
    resources["requests"]["ephemeral-storage"] = "64Mi"
    command = layout.in_runtime(_RUNTIME, "supervisor", f"{_RUNTIME}/{layout.SUPERVISORS_SOCKET}")
    made = manifests.container(
        WORKLOAD, images.workload, command, resources=resources, read_only=False
    )
    mounts = [
        _mount(layout.RUNTIME, _RUNTIME),
        _mount(layout.CLIENTS, CLIENT_FILES),
        _mount(layout.HOME, HOME, writable=True),
        *([_mount(layout.WORKSPACE, WORKSPACE, writable=True)] if settings.workspace else []),
        *(_mount(layout.placed(path), path) for path in placed),
    ]
    made["terminationMessagePath"] = f"{_RUNTIME}/{layout.LAST_WORDS}"
    return made | {"restartPolicy": "Always", "volumeMounts": mounts}


def _mount(part: str, target: str, *, writable: bool = False) -> Object:
    mount = {"name": _VOLUME, "subPath": part, "mountPath": target}
    return mount if writable else mount | {"readOnly": True}
