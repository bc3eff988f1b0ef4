"""Making what a workload runs inside on a cluster, and removing it."""

import subprocess
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from egress.backends.kubernetes import cleanup, pod_states
from egress.backends.kubernetes.checker import Checker
from egress.backends.kubernetes.cluster import Cluster
from egress.backends.kubernetes.gateway_pod import GatewayPod
from egress.backends.kubernetes.images import pod_images
from egress.backends.kubernetes.manifests import (
    CANARY,
    CHECK,
    WORKLOAD,
    Contents,
    Manifests,
    Object,
)
from egress.backends.kubernetes.objects import RunObjects
from egress.backends.kubernetes.rescue import has_work_in_pod
from egress.backends.kubernetes.self_check import Place, SelfCheck
from egress.backends.kubernetes.settings import PROXY_PORT, refuse_what_cannot_be_honoured
from egress.backends.kubernetes.weaker import check_private, weaker_on
from egress.errors import EgressError
from egress.gateway.messages import Halted
from egress.in_container.pod.relay import SILENCE_SECONDS
from egress.sandbox.mounts import CLIENT_FILES
from egress.sandbox.resources import RunPlan
from egress.sandbox.workload import Workload
from egress.threads import in_background

if TYPE_CHECKING:
    from egress.registries.machines import ImageFiles

CAUSE_SECONDS = 2
"""A connection to a pod can close before the API tells what became of the pod."""


class PodResources(Workload):
    """The gateway's pod, the policies and the self-check. A subclass fills the workload's pod."""

    pod: str
    """The name of the workload's."""
    gateway_address: str

    def __init__(self, plan: RunPlan) -> None:
        refuse_what_cannot_be_honoured(plan)
        self.cluster = Cluster(plan.policy.sandbox.namespace)
        self.images = pod_images(plan.policy.sandbox.image)
        super().__init__(plan)
        self.image_name = self.images.workload
        self._closers: list[Callable[[], object]] = []
        self._objects: RunObjects | None = None
        self._has_objects = False
        self.on_suspension = self._warn_of_suspension
        self._cleaner: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _pod_contents(self) -> Contents:
        """Called before anything is made, and so before there is a `prepared`."""

    @abstractmethod
    def _enter_pod(self) -> None:
        """The pod is isolated, its containers run, and the gateway is ready."""

    @abstractmethod
    def _leave_pod(self) -> None:
        """Before the pod is deleted. `build` may have failed at any step."""

    def _image_files(self) -> "ImageFiles | None":
        """Where the image may name its registries. The pod's containers run."""
        return None

    def build(self, on_halt: Callable[[Halted], None]) -> None:
        settings = self.plan.policy.sandbox
        self._cleaner = cleanup.clean_if_killed(
            self.run_lock, self.cluster, settings.limits.timeout
        )
        contents = self._pod_contents()
        # A registry's address may be in the image. Else a missing credential is found at once.
        needs_image = bool(self.plan.policy.registries)
        if not needs_image:
            self._prepare(None)
        objects = self._begin()
        gateway = GatewayPod(self.cluster, objects, self.plan)
        self._closers.append(gateway.close)
        gateway.connect()
        self.gateway_address = gateway.address
        objects.make_workload(contents, gateway.address, settings.runtime)
        results, cluster_addresses = self._prove_isolation(objects, gateway)
        pod = objects.running(WORKLOAD, *(each["name"] for each in contents.containers))
        if needs_image:
            self._prepare(self._image_files())
        self.runtime = pod["spec"].get("runtimeClassName")
        image = pod_states.statuses(pod)[WORKLOAD].get("imageID") or self.images.workload

        def halt(halted: Halted) -> None:
            lost = halted.outcome == "failed" and self.why_lost()
            on_halt(Halted("failed", lost) if lost else halted)

        self.gateway_client = gateway.client(self.prepared, halt)
        start = self._describe(image.rpartition("@")[2], results)
        self._ca_pem = gateway.launch(start, pod_states.addresses(pod), cluster_addresses)
        self.prepared.publish(self._ca_pem, self._client_env())
        self._enter_pod()
        objects.tell_of_loss(lambda why: in_background(on_halt, Halted("failed", why)))

    def container_status(self, name: str) -> Object:
        """The API's last word on a container of the workload's pod. It may be empty."""
        pod = self._objects and self._objects.pod(WORKLOAD)
        return pod_states.statuses(pod).get(name, {}) if pod else {}

    def why_lost(self, seconds: float = CAUSE_SECONDS) -> str | None:
        """Whether a pod was evicted or deleted, say. It waits so long for such news."""
        return self._objects.await_loss(seconds) if self._objects else None

    def flush_tripwire(self) -> bool:
        return True  # There is none, and so none that has died.

    def cause_of(self, error: EgressError) -> EgressError:
        lost = self.why_lost(0)
        return EgressError(f"nothing was run, as {lost}.") if lost else error

    def remove(self) -> None:
        try:
            self._leave_pod()
        finally:
            if self._objects:
                self._objects.close()
            for close in reversed(self._closers):
                close()
            self._free_unused_folder()
            self._remove_objects()

    def _warn_of_suspension(self, begins: bool) -> None:
        """The pods do not wait, as nothing would keep the run's limits meanwhile."""
        if begins:
            self.plan.notify(
                f"a sandbox on a cluster ends once Egress has been suspended for {SILENCE_SECONDS} "
                "seconds. Go on with `fg` or `bg`"
            )

    def _prepare(self, image: "ImageFiles | None") -> None:
        super()._prepare(image)
        check_private(self.cluster, self.prepared)

    def _begin(self) -> RunObjects:
        plan, lock, cluster = self.plan, self.run_lock, self.cluster
        settings = plan.policy.sandbox
        manifests = Manifests(lock.run, lock.path.name, self.images, bool(settings.workspace))
        self.pod = manifests.name(WORKLOAD)
        self.platform = cluster.describe()
        cleanup.remove_dead_runs_in_passing(cluster)
        self._objects = objects = RunObjects(cluster, manifests, plan.notify)
        objects.watch()
        self.weaker += weaker_on(cluster, settings, has_standing_policy=objects.has_standing_policy)
        self._has_objects = True
        objects.make_gateway_and_canary(settings.limits.timeout, addons=bool(plan.policy.addons))
        return objects

    def _prove_isolation(
        self, objects: RunObjects, gateway: GatewayPod
    ) -> tuple[dict[str, bool], list[str]]:
        """Lets the workload's pod go on. Gives the results, and addresses of the cluster's own."""

        def place(role: str) -> tuple[Place, Object]:
            pod = objects.running(role, CHECK)
            checker = Checker(role, self.cluster.attach(pod["metadata"]["name"], CHECK))
            self._closers.append(checker.close)
            return Place(checker, pod_states.addresses(pod)), pod

        (canary, _), (workload, pod) = place(CANARY), place(WORKLOAD)
        node = pod_states.addresses(pod, "host")
        check = SelfCheck(workload, gateway.place, canary, node)
        results = check.prove(self.plan.notify)
        gateway.place.checker.ask("stop_listening")
        objects.check()
        workload.checker.send("finish")
        canary.checker.close()
        with suppress(EgressError):  # It goes with the rest, then.
            objects.remove_canary()
        return results, [*node, check.api]

    def _client_env(self) -> dict[str, str]:
        from egress.launch.clients import client_env

        assert self._objects
        own = ["sandbox", *pod_states.addresses(self._objects.pod(WORKLOAD) or {})]
        proxy = f"http://{self.gateway_address}:{PROXY_PORT}"
        return client_env(self.prepared.policy, proxy_url=proxy, folder=CLIENT_FILES, own_names=own)

    def _remove_objects(self) -> None:
        """A failure is only told, so that the run's own ending and its changes are not lost."""
        is_gone = False
        try:
            if has_work_in_pod(self.run_lock.path):
                return
            if self._has_objects:
                cleanup.remove_objects(self.cluster, self.run_lock.path.name)
            is_gone = True
        except EgressError as error:
            self.plan.notify(f"{error} The cluster removes what is left of the run by itself.")
        finally:
            (self.run_lock.end if is_gone else self.run_lock.abandon)()
            if self._cleaner:
                self._cleaner.communicate(b"done\n")
            self.cluster.close()
