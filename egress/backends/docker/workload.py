"""A run whose workload is one container: what that is given, and what it is denied."""

import signal
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import (
    AbstractContextManager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docker.errors import APIError
from msgspec.structs import replace

from egress.backends.docker import ownership, runtimes
from egress.backends.docker.account import ROOT_CAPABILITIES, choose_account
from egress.backends.docker.client_files import PAUSE_NAME, ClientVolume
from egress.backends.docker.engine import CONFINED, bind, explained
from egress.backends.docker.files import ImageContent, Link, outside, put
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.helper import Helper, Reach, stop
from egress.backends.docker.images import kept, labels
from egress.backends.docker.images.catalog import Images
from egress.backends.docker.images.commit import NO_USER
from egress.backends.docker.pausing import paused
from egress.backends.docker.resources import DockerResources, defaults_for
from egress.backends.docker.shared_folders import check_visible
from egress.backends.docker.start_failures import cannot_run
from egress.backends.docker.volumes import volume_mount
from egress.backends.docker.workspace_copy import has_copy, make_copy, needs_volume
from egress.backends.docker.workspace_volume import WorkspaceVolume
from egress.errors import EgressError
from egress.gateway.messages import Halted
from egress.in_container.processes import PAUSE_PROGRAM
from egress.registries.sections import client_mounts
from egress.sandbox.accounts import HOME, Account
from egress.sandbox.commands import SandboxEnded
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.mounts import (
    CLIENT_FILES,
    WORKSPACE,
    check_for_credentials,
    check_mounts,
    unreadable,
)
from egress.sandbox.pause_program import pause_program
from egress.sandbox.resources import RunPlan
from egress.sandbox.run_lock import LABEL
from egress.sandbox.workload import Workload

if TYPE_CHECKING:
    from egress.backends.docker.lifeline import Lifeline
    from egress.sandbox.system_files import TrustStores


class WorkloadContainer(DockerResources, Workload):
    """The container of a named sandbox, or of one with no command, only waits.

    Its commands run beside the pause program, so that the end of one does not kill the others.
    """

    def __init__(self, plan: RunPlan) -> None:
        super().__init__(plan)
        self._ended = False
        self._default_image = not plan.policy.sandbox.image
        self._resumed = False
        """Whether the image is an earlier start's container, and so has its user and home."""
        self._helper: Helper | None = None
        self.lifeline: Lifeline | None = None
        """In the helper's place, under a runtime that keeps the workload's processes apart."""
        self._adding = threading.Lock()
        self._volume: WorkspaceVolume | None = None
        self._mirroring = threading.Lock()
        """Held from a pull to the push that follows it, between which the copy is in use."""
        self.root_container: str | None = None
        """Holds the commands that run as root, if the workload does not."""

    def build(self, on_halt: Callable[[Halted], None]) -> None:
        plan, engine, later = self.plan, self.engine, self._pool.submit
        settings = plan.policy.sandbox
        check_mounts(plan.policy, engine.socket, plan.run_dir, is_copied=has_copy(plan))
        self._begin_networks()
        later(lambda: engine.about)
        making_clients = later(ClientVolume, engine, self.run_lock)
        if settings.runtime:  # Before any image is built for nothing.
            runtimes.choose_runtime(engine.about, settings.runtime)
        images = Images(engine, notify=plan.notify)
        image = self._find_image(images)
        self.own = OwnContainers(engine, self.run_lock, images.gateway())
        looking = later(check_visible, self.own, settings.mounts)
        self.runtime = runtimes.choose_runtime(engine.about, settings.runtime)
        self.entry_point = list(filter(None, image.config.get("Entrypoint") or ()))
        self.images_command = list(image.config.get("Cmd") or ())
        if plan.command == [] and not any([*self.entry_point, *self.images_command]):
            raise EgressError("the image has no command of its own. Give one after `--`.")
        self.account = later(self._choose_account, image).result()
        if self.runtime and runtimes.keeps_processes_apart(self.runtime):
            self._fit_to_runtime(self.runtime, making_clients.result())
        with self._original_of(image, images) as original:
            self._prepare(original)
        check_for_credentials(settings.mounts, self.prepared.secrets)
        rewritten = self._rewritten_files(image)
        reading = later(self._read_trust_stores, image)
        has_helper = self.only_waits and not self.lifeline
        programs = {PAUSE_NAME: pause_program(image.architecture)} if has_helper else {}
        self.clients = making_clients.result()
        self.gateway_mounts.append(self.clients.for_gateway)
        self._begin_gateway_and_tripwire()
        granting = later(self._grant_files, looking)
        later(self.tripwire.start).result()
        starting_helper = later(lambda: self.reach) if has_helper else None

        def create_workload() -> None:
            # Not before connecting: a copy can take longer than the tripwire waits for the gateway.
            granting.result()
            self._mounts = self._mounts_of_workload()
            self._note_limits()
            self._create_workload(image)
            if rewritten:
                put(engine, self.id, rewritten)
            if self.only_waits:
                reach = starting_helper.result() if starting_helper else self.reach
                self.watched = replace(self.watched, helper=reach)

        # Only now: it has all the time that the gateway's imports take, and would slow the starts.
        creating = later(create_workload)
        writing: list[Future[None]] = []

        def add_system_files() -> None:
            creating.result()
            self._add_system_files(reading.result())

        def write_files() -> None:
            writing.append(later(add_system_files))
            writing.append(later(lambda: self.add_client_files(self._client_files() | programs)))

        self._connect(image.id, on_halt, on_ca=write_files)
        creating.result()
        self.prepared.publish(self._ca_pem, self._client_env())
        self.tripwire.await_armed(self._check_not_killed)
        for each in writing:
            each.result()
        later(self._remove_dead_runs)

    def add_client_files(self, files: Mapping[str, bytes]) -> None:
        self.clients.add(self._gateway.result().id, files)

    def start(self) -> None:
        if self.lifeline:
            return self.lifeline.start(self.id)
        with explained("start the workload"):
            try:
                self.engine.api.start(self.id)
            except APIError as error:
                raise (cannot_run(str(error.explanation)) or error) from None

    def kill(self) -> None:
        self.was_killed = True
        self.signal(signal.SIGKILL)
        if self.root_container:
            with suppress(OSError):
                self.engine.api.kill(self.root_container)

    def signal(self, number: int) -> None:
        # It may have just ended; and if the engine is gone, waiting for it says so.
        if not self._ended:
            with suppress(OSError):
                self.engine.api.kill(self.id, int(number))

    def terminate(self, seconds: float) -> None:
        stop(self.engine, self.reach, "--all", seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        engine, volume = self.engine, self._volume
        if not volume:
            with (
                paused(engine, self._running_containers()),
                ownership.copy_returned(engine, self.run_lock),
            ):
                yield
            return
        with self._mirroring:
            if self._ended:
                raise SandboxEnded("the sandbox has ended.")
            # Signals are enough here, as a process that slips past them cannot reach the copy.
            with paused(engine, self._running_containers(), lambda: self.reach):
                volume.mirror.pull()
                try:
                    yield
                finally:
                    volume.mirror.push()

    def _running_containers(self) -> list[str]:
        """Those in which its processes can be."""
        root = self.root_container
        with explained("pause the workload"):
            is_running = root and self.engine.api.inspect_container(root)["State"]["Running"]
        return [self.id, root] if root and is_running else [self.id]

    def wait(self) -> int:
        with explained("wait for the workload"):
            status = int(self.engine.api.wait(self.id, timeout=None)["StatusCode"])
        self._ended = True
        return status

    def ran_out_of_memory(self) -> bool:
        with explained("ask how the workload ended"):
            return bool(self.engine.api.inspect_container(self.id)["State"]["OOMKilled"])

    @property
    def reach(self) -> Reach:
        return Reach(self.id, self.account.ids) if self.lifeline else Reach(self.helper.id)

    @contextmanager
    def draining(self, marker: str) -> Iterator[None]:
        """Around a command. With a helper, what it leaves in the background may go on printing."""
        tell = (lambda _: None) if self.lifeline else self.helper.tell
        tell(f"begin {marker}")
        try:
            yield
        finally:
            tell(f"end {marker}")

    @property
    def helper(self) -> Helper:
        """Started when it is first needed, as most runs have no second command."""
        if self._helper:
            return self._helper
        with self.adding_a_container():
            if self._helper is None:
                helper = Helper(self.own, self.tripwire.id)
                self._closers.append(helper.streams.close)
                helper.start()
                self._helper = helper
            return self._helper

    @contextmanager
    def adding_a_container(self) -> Iterator[None]:
        """After the start. None is made once the cleaning up has begun."""
        with self._adding:
            if self._ended:
                raise EgressError("the sandbox has ended.")
            yield

    def remove(self) -> None:
        with self._mirroring, self._adding:
            self._ended = True
        try:
            super().remove()
        except BaseException:
            if self._volume and (words := self._volume.where_the_work_is()):
                self.plan.notify(words)
            raise

    @abstractmethod
    def _find_image(self, images: Images) -> ImageContent: ...

    def _content_of(self, image: Mapping[str, Any]) -> ImageContent:
        own = self.run_lock.labels("image")
        return ImageContent(self.engine, image, own, used_once=self._resumed)

    def _choose_account(self, image: ImageContent) -> Account:
        rootless = self.engine.about.is_rootless
        return choose_account(self.plan.policy.sandbox, image, rootless=rootless)

    def _fit_to_runtime(self, runtime: str, clients: ClientVolume) -> None:
        from egress.backends.docker.lifeline import Lifeline

        settings = self.plan.policy.sandbox
        self.only_waits, self.lifeline = True, Lifeline(self.own, runtime)
        self._closers.append(self.lifeline.close)
        self.weaker.append(runtimes.weaker_under(runtime, as_root=self.account.uid == 0))
        if self.account.uid == 0:
            self.run_lock.clean_if_killed()
        copying = self._pool.submit(self.lifeline.copy_programs, clients)
        in_mounts = bool(settings.workspace) or any(each.writable for each in settings.mounts)
        self._pool.submit(
            runtimes.check_writes_last,
            self.own,
            runtime,
            in_root=self._becomes_an_image,
            in_mounts=in_mounts,
        ).result()
        copying.result()

    @property
    def _becomes_an_image(self) -> bool:
        return self.plan.named is not None

    def _original_of(
        self, image: ImageContent, images: Images
    ) -> AbstractContextManager[ImageContent | None]:
        """Where a registry's address may be read: in no file that a sandbox could have written."""
        if not (original := labels.original(image.config)):
            return nullcontext(image)
        found = self.engine.image(original)
        if not found and labels.starts_at_home(image.config):
            found = images.fetch(images.workload())
        return closing(self._content_of(found)) if found else nullcontext()

    def _note_limits(self) -> None:
        folders = [mount.source for mount in self.plan.policy.sandbox.mounts if mount.writable]
        folders += [str(self.workspace)] if self.workspace and not self._volume else []
        self._measure(f"{LABEL}={self.run_lock.path}", folders)
        if self._volume:
            before = {self._volume.note.name: self._size_before(str(self.workspace))}
            self.watched = replace(self.watched, volumes=before)

    def _read_trust_stores(self, image: ImageContent) -> "TrustStores":
        """The last that is read of the image. The import is slow, so while the gateway starts."""
        from egress.sandbox.system_files import trust_stores

        with closing(image):
            return trust_stores(image, self.account, resumed=self._resumed)

    def _grant_files(self, mounts_seen: Future[None]) -> None:
        settings, account, about = self.plan.policy.sandbox, self.account, self.engine.about
        mounts_seen.result()
        due = self._grant_workspace() if settings.workspace else []
        if about.is_rootless:
            ownership.note_rootless(self.engine, self.run_lock)
        # A virtual machine's shared folders show owners of their own, and write as the user.
        mounts = () if about.is_desktop else settings.mounts
        given = ownership.for_mounts(mounts, account.uid, rootless=about.is_rootless)
        ownership.hand_over(self.engine, self.run_lock, due + given)
        others = tuple(m for m in mounts if not (given and m.writable and about.is_rootless))
        for notice in unreadable(others, account.uid, account.gid, same_ids=not about.remaps_users):
            self.plan.notify(notice)

    def _grant_workspace(self) -> list[ownership.Handover]:
        """Gives what must change hands."""
        home, disk = self.plan.named or self.prepared.folder, self.plan.policy.sandbox.limits.disk
        self.workspace, due = make_copy(self, self.account)
        if not needs_volume(self.own, home):
            return due
        self._volume = WorkspaceVolume.fill(
            self.engine, home, self.run_lock, self.account.ids, disk
        )
        return []

    def _environment(self, image: ImageContent) -> dict[str, str]:
        settings, account = self.plan.policy.sandbox, self.account
        env, has_user = account.env, (image.config.get("User") or NO_USER) != NO_USER
        if has_user and not settings.user and account.passwd is None:
            # The image was made for this user, and knows best.
            env = {name: image.env.get(name, value) for name, value in env.items()}
        env = defaults_for(image) | env | self._client_env()
        return env | settings.env | self.prepared.variables

    def _folder_without_workspace(self, image: ImageContent) -> str:
        if self._default_image or labels.starts_at_home(image.config):
            return self.account.home
        return image.config.get("WorkingDir") or "/"

    def _labels(self, image: ImageContent) -> dict[str, str]:
        # An image that a user has committed from a named sandbox would pass that one's label on.
        own = self.run_lock.labels("workload") | {kept.KEEP_AS: ""}
        return own | labels.at_home(image.config) if self._default_image else own

    def _create_workload(self, image: ImageContent) -> None:
        plan, account, env = self.plan, self.account, self._environment(image)
        folder = self._folder_without_workspace(image)
        self.working_folder = WORKSPACE if self.workspace else folder
        self.words = list(map(self.with_dummies, plan.command or ()))
        process: dict[str, Any] = {"Cmd": self.words, "User": account.ids, "Tty": plan.terminal}
        process |= {"OpenStdin": True, "StdinOnce": True}
        if self.lifeline:
            process = self.lifeline.process(self._network.result().gateway, account)
        elif self.only_waits:
            process = {"Entrypoint": [PAUSE_PROGRAM], "Cmd": [], "User": account.ids}
        self.id = self.engine.create(
            self.run_lock.name("workload"),
            image=image.id,
            Labels=self._labels(image),
            Env=[f"{name}={value}" for name, value in env.items()],
            WorkingDir=self.working_folder,
            host=self.confinement() | {"Mounts": self._mounts},
            **process,
        )

    def _mounts_of_workload(self) -> list[dict[str, Any]]:
        given, mounts = self.plan.policy.sandbox.mounts, [self.clients.for_workload]
        if self._volume:
            mounts.append(volume_mount(self._volume.note.name, WORKSPACE, writable=True))
        elif self.workspace:
            mounts.append(bind(self.workspace, WORKSPACE, writable=True))
        return mounts + [
            bind(Path(m.source).resolve(), m.target, writable=m.writable) for m in given
        ]

    def confinement(self) -> dict[str, Any]:
        limits = self.plan.policy.sandbox.limits
        # The kernel kills the workload when the tripwire ends, whatever became of us.
        processes = "" if self.lifeline else f"container:{self.tripwire.id}"
        # With no helper, root itself ends the processes that it has started as other users.
        roots = [*ROOT_CAPABILITIES, *["KILL"] * bool(self.lifeline)]
        is_named = self.lifeline or self.plan.policy.sandbox.runtime
        return CONFINED | {
            **({"Runtime": self.runtime} if is_named else {}),
            "CapAdd": roots if self.account.uid == 0 else [],
            "NetworkMode": f"container:{self.tripwire.id}",
            "PidMode": processes,
            "IpcMode": "private",
            # The engine takes no more than exist, the kernel no less than 0.01, and 0 is no limit.
            "NanoCpus": int(min(max(limits.cpus, 0.01), self.engine.about.cpus) * 10**9),
            "Memory": limits.memory,
            "MemorySwap": limits.memory,
            "PidsLimit": limits.pids,
        }

    def _system_files(self, image: "TrustStores") -> dict[str, FileEntry]:
        from egress.sandbox.system_files import additions, bundles, home_files

        account, ca_pem, entries = self.account, self._ca_pem, {}
        if account.home == HOME and not self._resumed:
            entries[HOME] = FileEntry(None, 0o755, account.uid, account.gid)
        if account.passwd and not self._resumed:
            entries["/etc/passwd"] = FileEntry(account.passwd.encode(), 0o644)
        entries |= additions(image, ca_pem) | bundles(image, ca_pem)
        return entries | home_files(image, ca_pem, account)

    def _add_system_files(self, image: "TrustStores") -> None:
        """As far as the image and the mounts let us. In one step, as each takes 0.1 s."""
        # Some client files must also appear at a path of their own.
        placed = client_mounts(self.prepared.policy).items()
        links = {path: Link(f"{CLIENT_FILES}/{name}") for path, name in placed}
        wanted: dict[str, FileEntry | Link] = {**self._system_files(image), **links}
        given = [mount.target for mount in self.plan.policy.sandbox.mounts]
        entries = outside([*given, CLIENT_FILES, *[WORKSPACE] * bool(self.workspace)], wanted)
        try:
            if entries:
                put(self.engine, self.id, entries)
        except EgressError:
            # /home or /etc is a link to nowhere, say. The image still runs, as under docker.
            for path, entry in entries.items():
                with suppress(EgressError):
                    put(self.engine, self.id, {path: entry})
