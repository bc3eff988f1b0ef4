"""A run's objects in the cluster: making them, waiting for them, and noticing what befalls them."""

import math
import threading
import time
from collections.abc import Callable

from egress.backends.kubernetes import alterations, pod_states
from egress.backends.kubernetes.cluster import QUOTA_CONFLICT, Cluster, fix_for
from egress.backends.kubernetes.manifests import (
    CANARY,
    GATEWAY,
    WORKLOAD,
    Contents,
    Manifests,
    Object,
    selector,
)
from egress.backends.kubernetes.watch import BLIND_SECONDS, Watch
from egress.errors import EgressError
from egress.sandbox.run_lock import LABEL, ROLE_LABEL

START_SECONDS = 900
"""For one pod, which may need a new node and a large image."""
EVENTS_SECONDS = 2
"""Events are asked for this often, and only of a pod that is slow to start."""
NOTICE_SECONDS = 10


class RunObjects:
    def __init__(self, cluster: Cluster, manifests: Manifests, notify: Callable[[str], None]):
        self._cluster, self._manifests, self._notify = cluster, manifests, notify
        self._news = threading.Condition()
        self._watches: dict[str, Watch] = {}
        self._made: dict[str, Object] = {}
        """The policies, by role, as they were stored."""
        self._sent: dict[str, Object] = {}
        """The pods, by role, as they were asked for."""
        self._seen: dict[tuple[str, str], Object] = {}
        """The last state of each pod and policy of the run, by resource and role."""
        self._on_loss: Callable[[str], None] | None = None
        self._warned = -math.inf
        self.lost: str | None = None
        """The first thing that has made the run unsafe or impossible."""

    def watch(self) -> None:
        """Before anything is made. Raises if the namespace would open the run's pods."""
        own = selector(self._manifests.lease)
        for name, resource, labels in (
            ("others", "networkpolicies", f"!{LABEL}"),
            ("policies", "networkpolicies", own),
            ("pods", "pods", own),
        ):
            watch = Watch(self._cluster, resource, labels, self._look, self._warn_of_blindness)
            with self._news:
                self._watches[name] = watch
        self._look()
        self.check()

    def close(self) -> None:
        self._on_loss = None
        for watch in self._watches.values():
            watch.close()

    @property
    def has_standing_policy(self) -> bool:
        return alterations.has_standing_policy(self._watches["others"].objects.values())

    def make_gateway_and_canary(self, timeout: float, *, addons: bool) -> None:
        """The Job is first as it owns the rest. Nothing in its pod listens before it is told to."""
        manifests, create = self._manifests, self._cluster.create
        self._sent[GATEWAY] = manifests.gateway_pod(addons=addons)
        job = create("jobs", manifests.job(timeout, addons=addons))
        for role, make in (
            (WORKLOAD, manifests.workload_policy),
            (GATEWAY, manifests.gateway_policy),
            (CANARY, manifests.canary_policy),
        ):
            policy = make(job)
            self._made[role] = create("networkpolicies", policy)
            if self._made[role]["spec"] != policy["spec"]:
                raise EgressError(
                    f"nothing was run, as the cluster changed the {role}'s NetworkPolicy. Exempt "
                    "the namespace from the admission webhook that does so."
                )
        self._make_pod(CANARY, manifests.canary_pod(self._made[CANARY]))

    def make_workload(self, contents: Contents, gateway: str, runtime: str | None) -> None:
        policy = self._made[WORKLOAD]
        self._make_pod(WORKLOAD, self._manifests.workload_pod(policy, contents, gateway, runtime))

    def remove_canary(self) -> None:
        name = self._manifests.name(CANARY)
        self._cluster.delete("pods", name)
        self._cluster.delete("networkpolicies", name)

    def pod(self, role: str) -> Object | None:
        """As it was last seen, even if it is gone."""
        return self._seen.get(("pods", role))

    def running(self, role: str, *containers: str) -> Object:
        """Waits for those containers of a pod, and gives the pod."""
        began, asked, told = time.monotonic(), 0.0, False
        events: list[Object] = []
        unhindered = 0.0

        def is_up() -> bool:
            pod = self.pod(role)
            return bool(pod and all(pod_states.is_running(pod, name) for name in containers))

        while True:
            with self._news:
                self._news.wait_for(lambda: self.lost or is_up(), timeout=0.25)
            self.check()
            pod, waited = self.pod(role), time.monotonic() - began
            if pod:
                self._check_unaltered(role, pod)
                if is_up():
                    return pod
            if waited > asked + EVENTS_SECONDS:
                events, asked = self._events(role), waited
            why = None
            if pod:
                if not pod_states.why_not_starting(pod, events, math.inf):
                    unhindered = waited
                why = pod_states.why_not_starting(pod, events, waited - unhindered)
                why = pod_states.why_taken(pod) or why
            elif said := pod_states.said_in(events, "FailedCreate"):
                why = None if QUOTA_CONFLICT in said else f"was refused ({said})"
            doing = events[-1].get("message") if events else "no news of it"
            if not why and waited > START_SECONDS:
                why = f"did not start within {START_SECONDS // 60} minutes ({doing})"
            if why:
                raise EgressError(f"nothing was run, as the {role}'s pod {why}.{fix_for(why)}")
            if waited > NOTICE_SECONDS and not told:
                told = True
                self._notify(f"waiting for the {role}'s pod ({doing})")

    def check(self) -> None:
        if self.lost:
            raise EgressError(f"nothing was run, as {self.lost}.")

    def tell_of_loss(self, on_loss: Callable[[str], None]) -> None:
        with self._news:
            self.check()
            self._on_loss = on_loss

    def await_loss(self, seconds: float) -> str | None:
        with self._news:
            return self._news.wait_for(lambda: self.lost, seconds)

    def _make_pod(self, role: str, pod: Object) -> None:
        self._sent[role] = pod
        self._check_unaltered(role, self._cluster.create("pods", pod))

    def _check_unaltered(self, role: str, stored: Object) -> None:
        if changes := list(alterations.changes_to_pod(self._sent[role], stored)):
            raise EgressError(
                f"nothing was run, as the cluster altered the {role}'s pod: it "
                f"{', '.join(changes)}. Exempt the namespace from the webhook that does so."
            )

    def _events(self, role: str) -> list[Object]:
        """The pod's, or its Job's while there is no pod."""
        pod = self.pod(role)
        name = pod["metadata"]["name"] if pod else self._manifests.name(role)
        found = self._cluster.find("events", fieldSelector=f"involvedObject.name={name}")
        return [event for event in found if event.get("reason")]

    def _look(self) -> None:
        with self._news:
            if len(self._watches) < 3:
                return
            for resource in ("pods", "policies"):
                for each in self._watches[resource].objects.values():
                    self._seen[resource, each["metadata"]["labels"].get(ROLE_LABEL, "")] = each
            is_first = self.lost is None
            self.lost = (
                self.lost or self._loss(WORKLOAD) or self._loss(GATEWAY) or self._blindness()
            )
            self._news.notify_all()
            tell = self._on_loss if is_first else None
        if tell and self.lost:
            tell(self.lost)

    def _warn_of_blindness(self, why: str) -> None:
        with self._news:
            if self.lost or time.monotonic() - self._warned < BLIND_SECONDS:
                return
            self._warned = time.monotonic()
        self._notify(f"the run ends in {BLIND_SECONDS} seconds unless it can watch its pods: {why}")

    def _blindness(self) -> str | None:
        why = next(filter(None, (each.given_up for each in self._watches.values())), None)
        return why and f"its pods and policies could no longer be watched ({why.rstrip('.')})"

    def _loss(self, role: str) -> str | None:
        pod, policy = self.pod(role), self._seen.get(("policies", role))
        if policy:
            metadata = policy["metadata"]
            if metadata["name"] not in self._watches["policies"].objects:
                return f"the {role}'s NetworkPolicy was deleted"
            if metadata.get("deletionTimestamp") or metadata.get("generation", 1) > 1:
                return f"the {role}'s NetworkPolicy was changed or deleted"
        labels = pod["metadata"]["labels"] if pod else self._manifests.labels(role)
        if pod:
            if why := pod_states.why_taken(pod):
                return f"the {role}'s pod {why}"
            now = self._watches["pods"].objects.get(pod["metadata"]["name"])
            if not now or now["metadata"]["labels"].get(ROLE_LABEL) != role:
                return f"the {role}'s pod was deleted, or lost the labels that its policy goes by"
        ways = ("Ingress", "Egress") if role == WORKLOAD else ("Ingress",)
        if names := alterations.widening(self._watches["others"].objects.values(), labels, *ways):
            return (
                f"the NetworkPolicy {', '.join(names)} also applies to the {role}'s pod, and "
                "policies only add up. Use a namespace without it, or add "
                f"`{{key: {LABEL}, operator: DoesNotExist}}` to its podSelector's matchExpressions"
            )
        return None
