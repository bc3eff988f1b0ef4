"""A run whose workload is a pod's container: what that is given, and how it ends."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property

from egress.backends.kubernetes import manifests
from egress.backends.kubernetes.manifests import WORKLOAD, Contents
from egress.backends.kubernetes.pod_link import LOST, RELAY, PodLink, WorkloadGone
from egress.backends.kubernetes.rescue import POD_IS_GONE, note_pod, rescue
from egress.backends.kubernetes.resources import PodResources
from egress.backends.kubernetes.workload import placed_files
from egress.backends.kubernetes.workload.contents import SPARE_DISK, ids_for, pod_contents
from egress.backends.kubernetes.workload.files import PodFiles, PodImage
from egress.backends.kubernetes.workload.limits import DiskUse, PodLimitWatch
from egress.errors import EgressError
from egress.gateway.messages import Halted
from egress.in_container.pod import layout
from egress.in_container.pod.messages import POD_IS_GOING
from egress.in_container.usage import tree_size
from egress.policy.units import format_duration
from egress.registries.sections import client_mounts
from egress.sandbox import system_files
from egress.sandbox.accounts import look_up
from egress.sandbox.commands import KILLED, FileError
from egress.sandbox.mounts import CLIENT_FILES, WORKSPACE
from egress.sandbox.published_ports import WorkloadLoopback
from egress.sandbox.resources import Decide, RunPlan
from egress.sandbox.run_copy import copy_workspace
from egress.workspace.mirror import Mirror

KILL_SECONDS = 15
STATUS_SECONDS = 10
"""The kubelet looks at its containers every second, and then tells the API."""
_OF_THE_CLUSTER = ("KUBERNETES_SERVICE_", "KUBERNETES_PORT")
"""The kubelet sets these in every container. Clients would take them as a cluster to talk to."""
_CONNECTION_LOST = "the connection to the workload's pod was lost"


class PodWorkload(PodResources):
    env: dict[str, str]
    """Of its commands. It is known after `build`."""

    def __init__(self, plan: RunPlan) -> None:
        settings = plan.policy.sandbox
        if plan.command is not None and not plan.command and settings.image:
            raise EgressError(
                "on Kubernetes an image's own command cannot be read. Give one after `--`."
            )
        super().__init__(plan)
        self.out_of_memory = self._is_leaving = False
        self._link: PodLink | None = None
        self._mirror: Mirror | None = None
        self._dead, self._mirroring = threading.Event(), threading.Lock()
        self._lost, self._explained = "", threading.Event()

    def build(self, on_halt: Callable[[Halted], None]) -> None:
        self._on_halt = on_halt
        super().build(on_halt)

    @property
    def link(self) -> PodLink:
        """Made when it is first needed, once the pod's containers run."""
        if self._link is None:
            relay = manifests.python("pod.relay", layout.VOLUME)
            self._link = PodLink(self.cluster.exec(self.pod, RELAY, relay), self._hear)
        return self._link

    @cached_property
    def files(self) -> PodFiles:
        return PodFiles(self.link)

    def start(self) -> None:
        """Nothing of the image's runs until a command is started."""

    def watch_limits(self, over: threading.Event, decide: Decide) -> None:
        PodLimitWatch(self, self._disk, over, decide).start()

    def kill(self) -> None:
        if self._dead.is_set() or not self._link:
            return
        self.was_killed = True
        try:
            self._link.ask("end", seconds=KILL_SECONDS)
        except WorkloadGone:
            pass
        except EgressError:
            self._link.close()  # The supervisor ends with that, whatever it is busy with.
        self._dead.set()

    def wait(self) -> int:
        self._dead.wait()
        return KILLED

    def await_news_of_loss(self) -> None:
        """Output was cut off, so the run must not end as if all were well."""
        self._explained.wait(STATUS_SECONDS + KILL_SECONDS)

    def ran_out_of_memory(self) -> bool:
        return self.out_of_memory

    def terminate(self, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.01
        with suppress(EgressError):
            self.link.ask("terminate")
            while time.monotonic() < deadline and self.link.ask("count")["count"]:
                time.sleep(pause := min(pause * 2, 0.25))

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._mirroring:
            if self._is_leaving:
                raise WorkloadGone
            try:
                self.link.ask("pause")
                if self._mirror:
                    self._mirror.pull()
                try:
                    yield
                finally:
                    if self._mirror:
                        self._mirror.push()  # What a `sync` has written, even if it then failed.
            finally:
                with suppress(EgressError):
                    self.link.ask("resume")

    def reach_workload(self) -> WorkloadLoopback:
        return WorkloadLoopback(self.cluster.exec(self.pod, RELAY, manifests.python("loopback")))

    def add_client_files(self, files: Mapping[str, bytes]) -> None:
        self.files.place({f"{layout.CLIENTS}/{name}": data for name, data in files.items()})

    def _pod_contents(self) -> Contents:
        self._placed = placed_files.placed_paths(self.plan.policy)
        return pod_contents(self.plan.policy.sandbox, self.images, self._placed)

    def _image_files(self) -> PodImage:
        return self._image

    @cached_property
    def _image(self) -> PodImage:
        told = self.link.ask("describe")
        self._images_folder, self._began = str(told["folder"]), int(told["now"])
        env = {n: v for n, v in told["env"].items() if not n.startswith(_OF_THE_CLUSTER)}
        return PodImage(self.files, env, hidden=self._placed)

    def _enter_pod(self) -> None:
        settings, image = self.plan.policy.sandbox, self._image
        self.account = account = look_up("{}:{}".format(*ids_for(settings)), image)
        folder = self._images_folder if settings.image else account.home
        self.working_folder = WORKSPACE if settings.workspace else folder
        defaults = {"GIT_CONFIG_SYSTEM": f"{CLIENT_FILES}/gitconfig"}
        self.env = defaults | dict(image.env) | account.env | self._client_env()
        self.env |= settings.env | self.prepared.variables
        self._add_files(image)
        if settings.workspace:
            store = copy_workspace(self, account)
            self.workspace = store.copy.resolve()
            room = tree_size(str(self.workspace)) + 2 * settings.limits.disk + SPARE_DISK
            self._mirror = Mirror(store, self.link.mirror, room)
            note_pod(self.run_lock.path, self.pod, self._mirror)
            self._mirror.push()
            self.link.keep_work(True)
        self._disk = DiskUse(self.files, self._began, has_workspace=bool(settings.workspace))

    def _add_files(self, image: PodImage) -> None:
        account, ca_pem, clients = self.account, self._ca_pem, self._client_files()
        self.add_client_files(clients)
        has_database = any(image.has(f"{account.home}/{name}") for name in system_files.NSS_FOLDERS)
        stores = placed_files.trust_stores(image.originals, has_nss_database=has_database)
        contents = image.originals | placed_files.changed_files(stores, ca_pem, account)
        for path, name in client_mounts(self.prepared.policy).items():
            contents[path] = clients[name]
            if path not in self._placed:
                self.plan.notify(f"the pod lacks {path}. Its content is in {CLIENT_FILES}/{name}.")
        self.files.place({layout.placed(path): contents.get(path, b"") for path in self._placed})
        for path, entry in system_files.home_files(stores, ca_pem, account).items():
            if entry.content is not None:
                with suppress(FileError):  # The image's home folder may not be writable.
                    self.files.write(path, entry.content, entry.mode, lambda: None)

    def _leave_pod(self) -> None:
        try:
            self.kill()
            with self._mirroring:
                self._is_leaving = True
                if self._mirror:
                    self._bring_back(self._mirror)
        finally:
            self._is_leaving = True
            if self._link:
                self._link.close()

    def _bring_back(self, mirror: Mirror) -> None:
        """If the work stays in the pod, the pod is left for a later cleanup."""
        try:
            try:
                mirror.pull(final=True)
                self.link.keep_work(False)
            except EgressError:
                self.link.close()
                rescue(self.cluster, self.run_lock.path, self.why_lost() or POD_IS_GONE)
        except EgressError as error:
            self.plan.notify(
                f"{error} The pod {self.pod} keeps the workspace's changes for "
                f"{format_duration(layout.KEPT_SECONDS)}. `egress diff {self.prepared.run}` or "
                "`egress clean` brings them back."
            )

    def _hear(self, news: bytes) -> None:
        """The run is given its reason before whoever waits for the workload is woken."""
        try:
            if self._is_leaving:
                return
            if news == POD_IS_GOING:
                self._fail(self.why_lost() or "the workload's pod is being stopped by its cluster")
            elif news == LOST:
                self._fail(self.why_lost() or _CONNECTION_LOST)
            elif not self.was_killed:
                self._explain_death()
        finally:
            self._explained.set()
            if news != POD_IS_GOING:
                self._dead.set()

    def _explain_death(self) -> None:
        """On version 2 of cgroups, the kernel kills all of a container that is out of memory."""
        deadline, ended = time.monotonic() + STATUS_SECONDS, None
        while not ended and time.monotonic() < deadline and not self.why_lost(0.1):
            status = self.container_status(WORKLOAD)
            states = (status.get(when, {}).get("terminated") for when in ("lastState", "state"))
            ended = next(filter(None, states), None)
        self.out_of_memory = bool(ended and ended.get("reason") == "OOMKilled")
        if not self.out_of_memory:
            self._fail(self.why_lost(0) or "the workload's container was ended from outside")
        elif self.only_waits:
            self._fail("the sandbox ran out of memory (see --memory)")

    def _fail(self, why: str) -> None:
        self._lost = self._lost or why
        self._on_halt(Halted("failed", why))
