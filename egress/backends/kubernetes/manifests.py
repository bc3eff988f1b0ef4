"""The objects of one run, as plain values. None holds a credential, a command or a variable.

    Job ─┬─ the gateway's pod
         ├─ the gateway's policy
         ├─ the canary's policy ──── the canary's pod     (only during the self-check)
         └─ the workload's policy ── the workload's pod

Each owns what is to its right. The Job ends when the host's connection does, and the cluster then
deletes them all by itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from egress.backends.kubernetes.images import PodImages
from egress.in_container.pod.layout import KEPT_SECONDS
from egress.in_container.pod_check import PORT
from egress.policy.model import Limits
from egress.sandbox.run_lock import LABEL, ROLE_LABEL, RUN_LABEL

Object = dict[str, Any]

GATEWAY, WORKLOAD, CANARY = "gateway", "workload", "canary"
CHECK, ADDONS = "egress-check", "addons"
PYTHON = "/opt/egress/bin/python"
SOCKETS = "/egress/sockets"
ADDONS_FOLDER = "/egress/addons"
OWN_ID = 61001
"""The user and group of our own containers."""
RBAC_FILE = Path(__file__).with_name("rbac.yaml")
STANDING_POLICY = "egress-workloads"
"""In rbac.yaml. It keeps a workload closed in even if its own policy is deleted."""
GRACE_SECONDS = 1
"""With 0 the API would forget a pod at once, and so free its policy, while it still runs."""
WORKLOAD_GRACE_SECONDS = 20
"""When someone else deletes its pod, for fetching the workspace. The run is halted at once."""
LINGER_SECONDS = 30
"""From the end of the gateway's pod to the deletion of the rest, unless they hold a workspace."""
ATTACH_SECONDS = 120
"""For the host to reach the gateway's pod. The others end with that, so they need no limit."""
SPARE_SECONDS = 1800
"""Beyond the run's own time limit, for pulling images and copying the workspace."""

GATEWAY_RESOURCES = {
    # Above its peak with 1,000 connections. docs/kubernetes.md has the figures.
    "requests": {"cpu": "50m", "memory": "160Mi"},
    "limits": {"cpu": "2", "memory": "2Gi"},
}
CHECK_RESOURCES = {
    "requests": {"cpu": "10m", "memory": "24Mi"},
    "limits": {"cpu": "1", "memory": "128Mi"},
}
_LEFT_ALONE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "linkerd.io/inject": "disabled",
}


class Contents(NamedTuple):
    """What runs in the workload's pod once it is proved to be isolated.

    The container with the user's image is named WORKLOAD.
    """

    containers: Sequence[Object]
    volumes: Sequence[Object]
    uid: int
    gid: int
    init_containers: Sequence[Object] = ()
    share_processes: bool = False


def python(program: str, *arguments: object) -> list[str]:
    """The command for a program of in_container/, in the gateway's image."""
    return [PYTHON, "-m", f"egress.in_container.{program}", *map(str, arguments)]


def container(
    name: str,
    image: str,
    command: Sequence[str],
    *,
    resources: Mapping[str, Any] = CHECK_RESOURCES,
    mounts: Mapping[str, str] | None = None,
    attached: bool = True,
    read_only: bool = True,
) -> Object:
    """One that "restricted" admits. `mounts` has a path for each volume's name.

    The input of an `attached` one closes for good when its first attach does.
    """
    return {
        "name": name,
        "image": image,
        "command": list(command),
        "stdin": attached,
        "stdinOnce": attached,
        "resources": dict(resources),
        "volumeMounts": [{"name": v, "mountPath": path} for v, path in (mounts or {}).items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": read_only,
        },
    }


def workload_resources(limits: Limits) -> Object:
    """It asks for little, as most workloads wait most of the time. Its limits are the policy's."""
    millicores = max(10, round(limits.cpus * 1000))
    return {
        "requests": {"cpu": f"{min(millicores, 50)}m", "memory": str(min(limits.memory, 2**27))},
        "limits": {"cpu": f"{millicores}m", "memory": str(limits.memory)},
    }


def longest_life(timeout: float) -> float:
    """Of a run's objects, in seconds, if nobody is left to delete them."""
    return timeout + SPARE_SECONDS + KEPT_SECONDS + WORKLOAD_GRACE_SECONDS


def object_name(lease: str, role: str) -> str:
    return f"egress-{lease}-{role}"


def selector(lease: str) -> str:
    """For all the objects of one run."""
    return f"{LABEL}={lease}"


@dataclass(frozen=True)
class Manifests:
    run: str
    lease: str
    """The name of the run's lock."""
    images: PodImages
    has_workspace: bool = False

    def name(self, role: str) -> str:
        return object_name(self.lease, role)

    def labels(self, role: str) -> dict[str, str]:
        return self._chosen(role)["matchLabels"] | {RUN_LABEL: self.run}

    def job(self, timeout: float, *, addons: bool = False) -> Object:
        deadline = math.ceil(min(timeout + SPARE_SECONDS, 2**31 - 1))
        spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline,
            "ttlSecondsAfterFinished": KEPT_SECONDS if self.has_workspace else LINGER_SECONDS,
            "template": self.gateway_pod(addons=addons),
        }
        metadata = {"name": self.name(GATEWAY), "labels": self.labels(GATEWAY)}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def gateway_pod(self, *, addons: bool = False) -> Object:
        """Its containers only wait. The gateway is an exec, whose output no pod's log keeps."""
        mounts = {"tmp": "/tmp", "sockets": SOCKETS}
        shared = {"addons": ADDONS_FOLDER} if addons else {}
        containers = [self._waiting(GATEWAY, GATEWAY_RESOURCES, mounts | shared, ATTACH_SECONDS)]
        if addons:
            scratch = {"scratch": "/tmp"} | shared
            scripts = self._waiting(ADDONS, GATEWAY_RESOURCES, scratch, ATTACH_SECONDS)
            # This process too, as a script could take it over.
            containers += [scripts | {"command": python("no_network", *scripts["command"])}]
        names = dict.fromkeys(m["name"] for each in containers for m in each["volumeMounts"])
        # In memory, so that nothing of a request reaches the node's disk.
        volumes = [
            {"name": n, "emptyDir": {"medium": "Memory", "sizeLimit": "256Mi"}} for n in names
        ]
        pod = self._pod(GATEWAY, Contents(containers, volumes, OWN_ID, OWN_ID))
        # Else every host is first looked for under each of the cluster's own domains.
        pod["spec"]["dnsConfig"] = {"options": [{"name": "ndots", "value": "1"}]}
        return pod

    def canary_pod(self, policy: Object) -> Object:
        contents = Contents([self._waiting(CHECK)], [], OWN_ID, OWN_ID)
        return self._owned("v1", "Pod", CANARY, policy, self._pod(CANARY, contents))

    def workload_pod(
        self, policy: Object, contents: Contents, gateway: str, runtime: str | None
    ) -> Object:
        """`gateway` is an address."""
        first = [self._waiting(CHECK), *contents.init_containers]
        pod = self._pod(WORKLOAD, contents._replace(init_containers=first))
        pod["spec"] |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": [gateway]}}
        pod["spec"]["terminationGracePeriodSeconds"] = WORKLOAD_GRACE_SECONDS
        pod["spec"] |= {"hostname": "sandbox"} | ({"runtimeClassName": runtime} if runtime else {})
        return self._owned("v1", "Pod", WORKLOAD, policy, pod)

    def gateway_policy(self, job: Object) -> Object:
        """Where a gateway may go is left to whoever owns the namespace."""
        return self._policy(GATEWAY, job, Ingress=[{"from": self._peer(WORKLOAD)}])

    def canary_policy(self, job: Object) -> Object:
        """Anyone may reach it, so only a sender's own policy can be what stops a packet."""
        ports = [{"protocol": protocol, "port": PORT} for protocol in ("TCP", "UDP")]
        to_gateway = [{"to": self._peer(GATEWAY)}]
        return self._policy(CANARY, job, Ingress=[{"ports": ports}], Egress=to_gateway)

    def workload_policy(self, job: Object) -> Object:
        policy = self._policy(WORKLOAD, job, Ingress=[], Egress=[{"to": self._peer(GATEWAY)}])
        # The garbage collector then deletes the pod first, and keeps the policy until it is gone.
        policy["metadata"]["finalizers"] = ["foregroundDeletion"]
        return policy

    def _waiting(
        self,
        name: str,
        resources: Mapping[str, Any] = CHECK_RESOURCES,
        mounts: Mapping[str, str] | None = None,
        seconds: int | None = None,
    ) -> Object:
        image, command = self.images.gateway, python("pod_check", *filter(None, [seconds]))
        made = container(name, image, command, resources=resources, mounts=mounts)
        return made | {"env": [{"name": "HOME", "value": "/tmp"}]}

    def _pod(self, role: str, contents: Contents) -> Object:
        def pulling(each: Object) -> Object:
            """By default a node pulls a `latest` each time, and any other tag once."""
            return {} if self.images.may_be_pulled(each["image"]) else {"imagePullPolicy": "Never"}

        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "shareProcessNamespace": contents.share_processes,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": contents.uid,
                "runAsGroup": contents.gid,
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "initContainers": [each | pulling(each) for each in contents.init_containers],
            "containers": [each | pulling(each) for each in contents.containers],
            "volumes": list(contents.volumes),
        }
        labels = self.labels(role) | {"sidecar.istio.io/inject": "false"}
        return {"metadata": {"labels": labels, "annotations": dict(_LEFT_ALONE)}, "spec": spec}

    def _policy(self, role: str, job: Object, **rules: list[Object]) -> Object:
        spec: Object = {"podSelector": self._chosen(role), "policyTypes": list(rules)}
        spec |= {way.lower(): allowed for way, allowed in rules.items() if allowed}
        body = {"metadata": {"labels": self.labels(role)}, "spec": spec}
        return self._owned("networking.k8s.io/v1", "NetworkPolicy", role, job, body)

    def _owned(self, version: str, kind: str, role: str, owner: Object, body: Object) -> Object:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        reference["blockOwnerDeletion"] = role == WORKLOAD and kind == "Pod"
        metadata = body["metadata"] | {"name": self.name(role), "ownerReferences": [reference]}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": body["spec"]}

    def _chosen(self, role: str) -> dict[str, dict[str, str]]:
        return {"matchLabels": {LABEL: self.lease, ROLE_LABEL: role}}

    def _peer(self, role: str) -> list[Object]:
        return [{"podSelector": self._chosen(role)}]
