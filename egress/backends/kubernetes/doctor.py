"""Whether this machine, its account and its cluster can run a sandbox."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import yaml

from egress.backends import new_run
from egress.backends.kubernetes import alterations
from egress.backends.kubernetes.images import pod_images
from egress.backends.kubernetes.manifests import RBAC_FILE, STANDING_POLICY
from egress.backends.kubernetes.weaker import NO_STANDING_POLICY, may_send_secrets
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.sandbox.checks import Check, Health, attempt, of_this_machine, trial

if TYPE_CHECKING:
    from egress.backends.kubernetes.cluster import Cluster

SELDOM_NEEDED = "networkpolicies/finalizers"
"""Only under an admission plug-in that is off by default, so the trial run is left to tell."""


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str


def examine(policy: Policy) -> Iterator[Check]:
    yield from of_this_machine()
    try:
        from egress.backends.kubernetes.cluster import Cluster  # The extra may be missing.

        cluster = Cluster(policy.sandbox.namespace)
    except EgressError as error:
        yield Check("cluster", "failed", str(error))
        return
    with closing(cluster):
        for name, check in (
            ("cluster", lambda: _cluster(cluster)),
            ("permissions", lambda: _permissions(cluster)),
            ("policies", lambda: _policies(cluster)),
            ("images", _images),
        ):
            yield (found := attempt(name, check))
            if found.state == "failed":
                return
    yield attempt("sandbox", lambda: trial(new_run, policy))


def shipped_permissions() -> list[Permission]:
    role = next(e for e in yaml.safe_load_all(RBAC_FILE.read_text()) if e["kind"] == "Role")
    return [
        Permission(verb, group, resource)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    ]


def _cluster(cluster: "Cluster") -> tuple[Health, str]:
    found = f"{cluster.describe()}, at {cluster.server}"
    if not may_send_secrets(cluster):
        return "warning", f"{found}: without verified TLS, so a run that has secrets is refused."
    return "ok", found


def _permissions(cluster: "Cluster") -> tuple[Health, str]:
    needed = (each for each in shipped_permissions() if each.resource != SELDOM_NEEDED)
    if lacking := [f"{each.verb} {each.resource}" for each in needed if not cluster.may(*each)]:
        return "failed", (
            f"in the namespace {cluster.namespace} your account may not {', '.join(lacking)}. "
            f"Check the namespace's name. The role that Egress needs is in {RBAC_FILE}."
        )
    return "ok", f"your account has all that {RBAC_FILE.name} gives"


def _policies(cluster: "Cluster") -> tuple[Health, str]:
    """One that would open a run's pods is found by the trial run."""
    if alterations.has_standing_policy(cluster.find("networkpolicies")):
        return "ok", f"{STANDING_POLICY} keeps a workload in even if its own policy is deleted"
    return "warning", f"{NO_STANDING_POLICY} Apply {RBAC_FILE}."


def _images() -> tuple[Health, str]:
    images = pod_images(None)
    return "ok", f"the pods ask for {images.gateway}, {images.workload}"
