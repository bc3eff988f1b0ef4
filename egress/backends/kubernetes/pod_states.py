"""Reading a pod's status and events: whether it runs, and why it never will or no longer does."""

import re
from collections.abc import Sequence

from egress.backends.kubernetes.manifests import Object

ROOM_SECONDS = 30
"""For a place on a node. By default an autoscaler looks every ten seconds."""
RETRY_SECONDS = 90
"""For a pull or a pod's network that has failed, which the kubelet tries again."""
_WILL_NOT_PASS = re.compile(
    "ErrImageNeverPull|InvalidImageName|not found|manifest unknown|denied|unauthorized",
    re.IGNORECASE,
)
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
"""The events of the Cluster Autoscaler and of Karpenter."""


def statuses(pod: Object) -> dict[str, Object]:
    status = pod.get("status") or {}
    found = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    return {each["name"]: each for each in found}


def is_running(pod: Object, container: str) -> bool:
    state = statuses(pod).get(container, {}).get("state", {})
    return "running" in state and bool(addresses(pod))


def addresses(pod: Object, of: str = "pod") -> list[str]:
    """`of` is `pod`, or `host` for its node's."""
    status = pod.get("status") or {}
    found = [status.get(f"{of}IP"), *(each["ip"] for each in status.get(f"{of}IPs") or ())]
    return list(dict.fromkeys(filter(None, found)))


def why_taken(pod: Object) -> str | None:
    """How the cluster or someone else has ended it, to follow "the pod"."""
    status = pod.get("status") or {}
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return f"was evicted ({disruption.get('message') or disruption.get('reason')})"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"was ended by its node ({status['reason']}: {status.get('message', '').strip()})"
    return "was deleted" if pod["metadata"].get("deletionTimestamp") else None


def why_not_starting(pod: Object, events: Sequence[Object], waited: float) -> str | None:
    """To follow "the pod". None while it is worth waiting. `waited` is since it was held up."""

    def is_final(*said: object) -> bool:
        return waited > RETRY_SECONDS or bool(_WILL_NOT_PASS.search(str(said)))

    for name, status in statuses(pod).items():
        waiting, ended = status["state"].get("waiting", {}), status["state"].get("terminated", {})
        said = waiting.get("message") or waiting.get("reason")
        if (
            waiting.get("reason") in _NO_IMAGE
            and not _waits_for_its_turn(said, events)
            and is_final(waiting["reason"], said, *_failed_pulls(events)[-1:])
        ):
            return (
                f"cannot get the image {status['image']} ({said}). The nodes pull it themselves: "
                "check its name and their login, and push ours with `egress setup --push REGISTRY`"
            )
        if waiting.get("reason") in _NO_CONTAINER:
            return f"cannot make its container {name} ({said})"
        if ended.get("exitCode"):
            how = ended.get("message") or f"{ended.get('reason')}, status {ended['exitCode']}"
            return f"lost its container {name} at the start ({how.strip()})"
    if (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return "ended before it was used"
    unplaced = _condition(pod, "PodScheduled", "False")
    if unplaced and waited > ROOM_SECONDS and not said_in(events, *_NODE_IS_COMING):
        return f"fits on no node ({unplaced.get('message') or unplaced.get('reason')})"
    said = said_in(events, "FailedCreatePodSandBox")
    if said and not addresses(pod) and waited > RETRY_SECONDS:
        return f"cannot be set up by its node ({said})"
    return None


def said_in(events: Sequence[Object], *reasons: str) -> str | None:
    found = [each.get("message") or each["reason"] for each in events if each["reason"] in reasons]
    return str(found[-1]) if found else None


def _waits_for_its_turn(said: str, events: Sequence[Object]) -> bool:
    """A kubelet begins only five pulls a second, fails the others, and tries them again."""
    return any("pull QPS exceeded" in message for message in (said, *_failed_pulls(events)[-1:]))


def _failed_pulls(events: Sequence[Object]) -> list[str]:
    failures = [each.get("message", "") for each in events if each["reason"] == "Failed"]
    return [message for message in failures if message.startswith("Failed to pull")]


def _condition(pod: Object, kind: str, value: str) -> Object | None:
    conditions = (pod.get("status") or {}).get("conditions") or ()
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, value)), None)
