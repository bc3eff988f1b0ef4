"""Putting up what every workload runs inside, and taking it apart. Slow steps overlap."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from egress.audit.folder import RunFolder
from egress.backends.docker import cleanup, gateway_containers, networks, ownership
from egress.backends.docker.disk import VolumeSizes
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.files import FileEntry, ImageContent
from egress.backends.docker.gateway_containers import (
    PROXY_PORT,
    AddonsContainer,
    Attached,
    GatewayContainer,
    TripwireContainer,
)
from egress.backends.docker.limits import Watched
from egress.backends.docker.networks import Internal
from egress.errors import EgressError
from egress.gateway.messages import Halted, Network
from egress.in_container.addresses import following
from egress.in_container.usage import tree_size
from egress.notices import say
from egress.policy.hosts import is_wildcard
from egress.policy.model import Policy
from egress.records import Given, HostRecord, StartRecord
from egress.registries.sections import client_mounts, rewritten_files
from egress.sandbox.host_ports import HostPort
from egress.sandbox.mounts import CLIENT_FILES
from egress.sandbox.run_lock import RunLock

# What reads keys and credentials is imported later, while the engine is at work.
if TYPE_CHECKING:
    from egress.launch.gateway_client import Asker, GatewayClient

DEATH_NOTICED_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class Plan:
    policy: Policy
    notify: Callable[[str], None] = say
    run_dir: Path | None = None
    uplink: str | None = None
    command: Sequence[str] | None = None
    """The workload's one command; empty for the image's own. None: it waits for `exec`."""
    terminal: bool = False
    asker: "Asker | None" = None
    ask_seconds: float | None = None


def placed_files(policy: Policy) -> dict[str, str]:
    return dict(client_mounts(policy))


def defaults_for(image: ImageContent) -> dict[str, str]:
    """Variables that yield to the image's own."""
    defaults = {"GIT_CONFIG_SYSTEM": f"{CLIENT_FILES}/gitconfig"}
    return {name: value for name, value in defaults.items() if name not in image.env}


class Startup(ABC):
    """Whatever `build` got as far as making, `dismantle` removes."""

    own_image: str
    """The gateway's, which the tripwire and our other containers use too."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.engine = DockerEngine()
        self.run_lock = RunLock.new()
        self.workspace: Path | None = None
        self.gateway_client: GatewayClient | None = None
        self.local_names: list[str] = []
        """Host names that stand for the sandbox's own loopback."""
        self._folder: RunFolder | None = None
        self._pool = ThreadPoolExecutor(8, "egress-start")
        self._addons: AddonsContainer | None = None
        self._closers: list[Callable[[], None]] = []
        self._guarding: list[Attached] = []

    @abstractmethod
    def build(self, on_halt: Callable[[Halted], None]) -> None:
        """Up to the moment at which the workload could start."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    def record(self, record: HostRecord) -> int:
        """Returns once the record is in the log, with the id that it has there."""
        assert self.gateway_client
        return self.gateway_client.record(record)

    def cause_of(self, error: EgressError) -> EgressError:
        """When the engine goes or a container is killed, the step that fails is any at all."""
        deadline = time.monotonic() + DEATH_NOTICED_SECONDS
        try:
            while self._guarding and time.monotonic() < deadline:
                self._check_not_killed()
                time.sleep(0.1)
        except EgressError as cause:
            return cause
        return error

    def _check_not_killed(self) -> None:
        for container in self._guarding:
            container.check_not_killed()

    def dismantle(self) -> None:
        self._pool.shutdown()
        try:
            for close in self._closers:
                close()
            cleanup.remove_objects(self.engine, self.run_lock.path)
            ownership.restore(self.engine, self.run_lock)
            self._free_unused_folder()
        except BaseException:
            self.run_lock.abandon()
            raise
        else:
            self.run_lock.end()
        finally:
            self.engine.close()

    @property
    def _spares(self) -> int:
        """Each host that is relayed as plain TCP is told apart by an address of its own."""
        policy = self.plan.policy
        hosts = {rule.host for rule in policy.allow if rule.protocol == "tcp"}
        if any(map(is_wildcard, hosts)):
            return networks.MAX_SPARES
        return min(len(hosts) + bool(policy.sandbox.host_ports), networks.MAX_SPARES)

    def _begin_networks(self) -> Future[Internal]:
        """Early, as they need nothing else. The uplink is needed later, so it goes second."""
        engine, run_lock, named = self.engine, self.run_lock, self.plan.uplink
        if named:
            networks.check_uplink(engine, named)
        internal = self._pool.submit(networks.create_internal, engine, run_lock)

        def uplink() -> str:
            internal.result()
            return named or networks.create_uplink(engine, run_lock)

        self._uplink = self._pool.submit(uplink)
        return internal

    def _prepare(self, image: ImageContent) -> None:
        from egress.launch.prepare import prepare

        plan = self.plan
        self.prepared = prepare(plan.policy, run_dir=plan.run_dir, image_registries=image)
        self.run_lock.run, self._folder = self.prepared.run, self.prepared.folder

    def _start_gateway(self, network: Internal) -> GatewayContainer:
        folder = self.prepared.folder.path.resolve()
        gateway = GatewayContainer(
            self.engine, self.run_lock, self.own_image, folder, network, self._spares
        )
        self._closers.append(gateway.streams.close)
        self._guarding.append(gateway)
        gateway.start()
        # While it imports, which takes longer.
        gateway.join(self._uplink.result())
        if self.prepared.scripts:
            self._addons = AddonsContainer(self.engine, self.run_lock, self.own_image)
            self._closers.append(self._addons.close)
            self._addons.start()
        return gateway

    def _create_tripwire(self, network: Internal) -> TripwireContainer:
        self.tripwire = TripwireContainer(
            self.engine, self.run_lock, self.own_image, network, self._spares, self.local_names
        )
        self._closers.append(self.tripwire.streams.close)
        self._guarding.append(self.tripwire)
        return self.tripwire

    def _measure(
        self,
        label: str,
        folders: Iterable[str],
        volumes: Iterable[str] = (),
        helper: str | None = None,
    ) -> None:
        """Notes what the limits apply to: the containers with that label, and what they write."""
        limits, usage_labels = self.plan.policy.sandbox.limits, self.run_lock.labels("usage")
        self.watched = Watched(
            label=label,
            tripwire=self.tripwire.id,
            helper=helper,
            own_image=self.own_image,
            usage_labels=usage_labels,
            folders={folder: tree_size(folder) for folder in folders},
            volumes=VolumeSizes(self.engine, usage_labels, self.own_image).of(volumes),
            disk=limits.disk,
            timeout=limits.timeout,
        )

    def _rewritten_files(self, content: ImageContent) -> dict[str, FileEntry]:
        """They are written, not mounted, so that a workload can still edit its own sources."""
        lists, notices = rewritten_files(self.plan.policy, content)
        for notice in notices:
            self.plan.notify(notice)
        return {path: FileEntry(text, 0o644) for path, text in lists.items()}

    def _connect(
        self,
        gateway: GatewayContainer,
        network: Internal,
        image: str,
        on_halt: Callable[[Halted], None],
    ) -> None:
        from egress.launch.gateway_client import GatewayClient

        plan, settings = self.plan, self.plan.policy.sandbox
        ports = [
            HostPort(port, self.run_lock.folder("sockets")) for port in set(settings.host_ports)
        ]
        self._closers += [port.close for port in ports]
        launch = self.prepared.launch(
            run_dir=gateway_containers.RUN_FOLDER,
            listen_host=network.gateway,
            listen_port=PROXY_PORT,
            start=self._describe(image),
            network=Network(
                subnet=str(network.subnet),
                spare_addresses=tuple(following(network.gateway, self._spares)),
                tripwire_socket=gateway_containers.TRIPWIRE_SOCKET,
                host_ports={
                    port.port: f"{gateway_containers.SOCKETS}/{port.name}" for port in ports
                },
            ),
            ask_seconds=plan.ask_seconds,
            addons_socket=gateway_containers.ADDONS_SOCKET if self.prepared.scripts else None,
        )
        self.gateway_client = GatewayClient(
            gateway.lines(), gateway.streams.write, self.prepared, on_halt, plan.asker
        )
        with self.prepared.folder.starting():
            try:
                self._ca_pem = self.gateway_client.start(launch).ca_pem
            except EgressError as error:
                raise EgressError(f"{error}. {gateway.last_words}".strip()) from None
        if self._addons:
            self._addons.load(self.prepared.scripts, plan.notify)

    def _describe(self, image: str) -> StartRecord:
        plan, settings = self.plan, self.plan.policy.sandbox
        return msgspec.structs.replace(
            self.prepared.start,
            mode="sandbox",
            command=None if plan.command is None else tuple(plan.command),
            image=image,
            grants=self._given(),
            limits=msgspec.to_builtins(settings.limits),
            self_check=self.tripwire.self_check(self._check_not_killed),
        )

    def _given(self) -> Given:
        settings = self.plan.policy.sandbox
        return Given(
            workspace=settings.workspace,
            mounts=msgspec.to_builtins(list(settings.mounts)),
            host_ports=list(settings.host_ports),
            env=list(settings.env),
            credentials=list(self.prepared.dummies),
        )

    def _client_env(self, network: Internal) -> dict[str, str]:
        from egress.launch.clients import client_env

        proxy = f"http://{network.gateway}:{PROXY_PORT}"
        own = [gateway_containers.HOSTNAME, network.workload, *self.local_names]
        return client_env(self.prepared.policy, proxy_url=proxy, folder=CLIENT_FILES, own_names=own)

    def _client_files(self) -> dict[str, bytes]:
        from egress.launch.clients import client_files
        from egress.workspace.identity import system_git_config

        policy, trusted = self.prepared.policy, self.prepared.trusted_pem
        files = client_files(policy, folder=CLIENT_FILES, ca_pem=self._ca_pem, trusted_pem=trusted)
        return files | {"gitconfig": system_git_config(policy.sandbox.workspace)}

    def _free_unused_folder(self) -> None:
        """A run that was refused before its gateway began must not block --run-dir's next use."""
        if (folder := self._folder) and not folder.log.exists():
            with suppress(OSError):
                folder.policy.unlink()
                folder.started_in.unlink()
                if self.plan.run_dir is None:
                    folder.path.rmdir()

    def _sweep(self) -> None:
        with suppress(EgressError, OSError):  # `egress clean` would say what went wrong.
            cleanup.sweep(self.engine)
