"""What a cluster cannot keep of a run's promises: each is a refusal, or a line in its record."""

import os
from typing import TYPE_CHECKING

from egress.backends.kubernetes.manifests import RBAC_FILE, STANDING_POLICY
from egress.errors import EgressError
from egress.in_container.pod.layout import KEPT_SECONDS
from egress.policy.model import SandboxSettings

if TYPE_CHECKING:
    from egress.backends.kubernetes.cluster import Cluster
    from egress.launch.prepare import Prepared

TRUST_VARIABLE = "EGRESS_TRUST_ENGINE_NETWORK"
NO_TRIPWIRE = (
    "There is no tripwire: an attempt to go round the gateway is blocked by the cluster's "
    "NetworkPolicy, but is not recorded."
)
NO_PROCESS_LIMIT = "The number of processes is limited only if the node's kubelet limits it."
WORK_DIES_WITH_THE_POD = (
    "The workspace's changes are in the pod until they are fetched, so they are lost if the pod "
    f"is evicted at once or its node fails, or if Egress is away for {KEPT_SECONDS // 60} minutes."
)
NO_STANDING_POLICY = (
    f"The namespace lacks the NetworkPolicy {STANDING_POLICY} of {RBAC_FILE.name}, so if someone "
    "deletes the run's own policy, the workload is open for the moment that it takes to end it."
)


def weaker_on(
    cluster: "Cluster", settings: SandboxSettings, *, has_standing_policy: bool
) -> list[str]:
    """For the `start` record."""
    in_clear = (
        f"The cluster at {cluster.server} is reached without verified TLS. Whoever is on that "
        "network can read and change this run, its files and its log."
    )
    holds = {
        NO_TRIPWIRE: True,
        NO_PROCESS_LIMIT: True,
        WORK_DIES_WITH_THE_POD: settings.workspace,
        NO_STANDING_POLICY: not has_standing_policy,
        in_clear: not cluster.is_private,
    }
    return [sentence for sentence, is_so in holds.items() if is_so]


def may_send_secrets(cluster: "Cluster") -> bool:
    return cluster.is_private or os.environ.get(TRUST_VARIABLE) == "1"


def check_private(cluster: "Cluster", prepared: "Prepared") -> None:
    """Before anything of `prepared` is sent to the gateway."""
    names = sorted([*prepared.secrets, *prepared.protected])
    if names and not may_send_secrets(cluster):
        raise EgressError(
            f"this run's secrets ({', '.join(names)}) would cross the network to {cluster.server} "
            "without verified TLS. Give the kubeconfig an https:// server and its certificate-"
            "authority, without insecure-skip-tls-verify. If nobody else is on that network, set "
            f"{TRUST_VARIABLE}=1."
        )
