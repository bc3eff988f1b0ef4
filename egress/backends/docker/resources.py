"""Making what every workload runs inside, and removing it. Slow steps overlap."""

import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from egress.backends.docker import cleanup, networks, socket_volumes, watchdog
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.files import ImageContent
from egress.backends.docker.gateway_containers import (
    ADDONS_FOLDER,
    ADDONS_SOCKET,
    HOSTNAME,
    PROXY_PORT,
    SOCKETS,
    TRIPWIRE_SOCKET,
    AddonsContainer,
    Attached,
    GatewayContainer,
    HostPortsContainer,
    OwnContainers,
    TripwireContainer,
)
from egress.backends.docker.limits import LimitWatch, VolumeSizes, Watched
from egress.backends.docker.loopback import reach_loopback
from egress.backends.docker.networks import InternalNetwork
from egress.backends.docker.volumes import volume_mount
from egress.errors import EgressError
from egress.gateway.messages import SILENCE_SECONDS, Halted, Network
from egress.in_container.addresses import following
from egress.in_container.host_ports import socket_paths
from egress.in_container.usage import tree_size
from egress.policy.hosts import is_wildcard
from egress.policy.model import DOCKER_HOST
from egress.registries.machines import ImageFiles
from egress.registries.sections import rewritten_files
from egress.sandbox.host_ports import serve_host_ports
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.mounts import CLIENT_FILES
from egress.sandbox.published_ports import WorkloadLoopback
from egress.sandbox.resources import Decide, Resources, RunPlan
from egress.sandbox.run_lock import start_detached

DEATH_NOTICED_SECONDS = 2
AFTER_SILENCE = (
    "The sandbox there ends by itself. Once the engine can be reached, run `egress clean`."
)


def defaults_for(image: ImageContent) -> dict[str, str]:
    """Variables that yield to the image's own."""
    defaults = {"GIT_CONFIG_SYSTEM": f"{CLIENT_FILES}/gitconfig"}
    return {name: value for name, value in defaults.items() if name not in image.env}


class DockerResources(Resources):
    """The networks, the gateway and the tripwire. A subclass puts a workload inside them."""

    own: OwnContainers

    def __init__(self, plan: RunPlan) -> None:
        self.engine = DockerEngine()
        super().__init__(plan)
        self.local_names: list[str] = []
        """Host names that stand for the sandbox's own loopback."""
        self.gateway_mounts: list[dict[str, Any]] = []
        """More volumes for the gateway's container, through which the engine can write them."""
        self._pool = ThreadPoolExecutor(8, "egress-start")
        self._addons: AddonsContainer | None = None
        self._closers: list[Callable[[], object]] = []
        self._vital: list[Attached] = []
        self._lost: str | None = None
        """Why the engine was given up, if its connection went silent."""

    def watch_limits(self, over: threading.Event, decide: Decide) -> None:
        """Here, and in the watchdog, which takes over whenever this process is suspended."""
        watched = replace(self.watched, deadline=time.monotonic() + self.watched.timeout)
        process = start_detached(sys.executable, "-P", "-m", watchdog.__name__, self.verdict)
        limits = LimitWatch(self.engine, watched, over, decide, self.kill, self.plan.notify)
        assert process.stdin
        self._closers += [limits.sizes.close, process.kill, process.stdin.close, process.wait]
        with suppress(OSError):
            process.stdin.write(msgspec.json.encode(watched) + b"\n")
        threading.Thread(target=_keep_beating, args=(process.stdin,), daemon=True).start()
        limits.start()

    def reach_workload(self) -> WorkloadLoopback:
        return reach_loopback(self.own, self.tripwire.id)

    def flush_tripwire(self) -> bool:
        return self.tripwire.flush()

    def cause_of(self, error: EgressError) -> EgressError:
        deadline = time.monotonic() + DEATH_NOTICED_SECONDS
        try:
            while self._vital and time.monotonic() < deadline:
                self._check_not_killed()
                time.sleep(0.1)
        except EgressError as cause:
            return cause
        return error

    def _check_not_killed(self) -> None:
        for container in self._vital:
            container.check_not_killed()

    def remove(self) -> None:
        self._pool.shutdown()
        try:
            for close in self._closers:
                close()
            cleanup.remove_and_restore(self.engine, self.run_lock)
            self._free_unused_folder()
        except BaseException as error:
            self.run_lock.abandon()
            if self._lost and isinstance(error, EgressError):
                raise EgressError(f"{self._lost}. {AFTER_SILENCE}") from error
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

    @property
    def _can_go_silent(self) -> bool:
        """Whether a network is between us and the engine. A socket may be forwarded over one.

        Elsewhere our end always closes the gateway's input, and a run may be suspended at will.
        """
        if self.engine.seems_local:
            return False
        return self.engine.about.is_remote or not self.engine.about.is_desktop

    def _begin_networks(self) -> None:
        """And the sockets' volume. Early, as they need nothing else. The uplink is needed last."""
        engine, run_lock, named = self.engine, self.run_lock, self.plan.uplink
        if named:
            networks.check_uplink(engine, named)
        self._network = self._pool.submit(networks.create_internal, engine, run_lock)
        self._pool.submit(lambda: engine.about)
        self._sockets = self._pool.submit(socket_volumes.create, engine, run_lock, "sockets")

        def uplink() -> str:
            self._network.result()
            return named or networks.create_uplink(engine, run_lock)

        self._uplink = self._pool.submit(uplink)

    def _begin_gateway_and_tripwire(self) -> None:
        """Returns once the tripwire's container exists. It is not started."""
        network, sockets = self._network.result(), self._sockets.result()
        self._gateway = self._pool.submit(self._start_gateway, network, sockets)
        self._host_ports = self._pool.submit(self._start_host_ports, sockets)
        # In the pool, which an interruption waits for: else the engine could finish making
        # something after the cleaning up.
        self._pool.submit(self._create_tripwire, network, sockets).result()

    def _start_gateway(self, network: InternalNetwork, sockets: str) -> GatewayContainer:
        volumes = {SOCKETS: sockets}
        if self.prepared.scripts:
            volumes[ADDONS_FOLDER] = socket_volumes.create(self.engine, self.run_lock, "addons")
        mounts = [volume_mount(name, place, writable=True) for place, name in volumes.items()]
        mounts += self.gateway_mounts
        sandbox = self.plan.named.name if self.plan.named else None
        gateway = GatewayContainer(self.own, network, self._spares, mounts, sandbox)
        self._closers.append(gateway.close)
        self._vital.append(gateway)
        gateway.start()
        # While it imports, which takes longer.
        gateway.join(self._uplink.result())
        if self.prepared.scripts:
            self._addons = AddonsContainer(self.own, volumes[ADDONS_FOLDER])
            self._closers.append(self._addons.close)
            self._addons.start()
        return gateway

    def _start_host_ports(self, sockets: str) -> None:
        if ports := set(self.plan.policy.sandbox.host_ports):
            container = HostPortsContainer(self.own, sockets, ports)
            self._closers.append(container.close)
            container.start()
            serve_host_ports(container, ports)

    def _create_tripwire(self, network: InternalNetwork, sockets: str) -> None:
        hosts = dict.fromkeys(self.local_names, "127.0.0.1")
        if self.engine.is_podman:
            # It would list both in /etc/hosts, with the address of its own machine.
            has_ports = self.plan.policy.sandbox.host_ports
            of_ports = following(network.gateway, 1)[0] if has_ports else network.gateway
            hosts |= {"host.containers.internal": network.gateway, DOCKER_HOST: of_ports}
        self.tripwire = TripwireContainer(self.own, network, self._spares, sockets, hosts)
        self._closers.append(self.tripwire.close)
        self._vital.append(self.tripwire)

    def _size_before(self, folder: str) -> int:
        return tree_size(folder)

    def _measure(self, label: str, folders: Iterable[str], volumes: Iterable[str] = ()) -> None:
        """Notes what the limits apply to: the containers with that label, and what they write."""
        limits, usage_labels = self.plan.policy.sandbox.limits, self.run_lock.labels("usage")
        self.watched = Watched(
            label=label,
            tripwire=self.tripwire.id,
            helper=None,
            own_image=self.own.image,
            usage_labels=usage_labels,
            folders={folder: self._size_before(folder) for folder in folders},
            volumes=VolumeSizes(self.engine, usage_labels, self.own.image).of(volumes),
            disk=limits.disk,
            timeout=limits.timeout,
        )

    def _rewritten_files(self, content: ImageFiles) -> dict[str, FileEntry]:
        """They are written, not mounted, so that a workload can still edit its own sources."""
        lists, notices = rewritten_files(self.plan.policy, content)
        for notice in notices:
            self.plan.notify(notice)
        return {path: FileEntry(text, 0o644) for path, text in lists.items()}

    def _connect(
        self,
        image: str,
        on_halt: Callable[[Halted], None],
        on_ca: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_ca` is called once the CA is known, maybe in another thread, before this returns."""
        from egress.backends.docker.weaker import weaker_on
        from egress.launch.gateway_client import ALTERED, GatewayClient

        def note_ca(pem: str) -> None:
            self._ca_pem = pem
            if not self._can_go_silent:
                on_ca()

        self.platform = str(self.engine.about)
        self.weaker += weaker_on(self.engine, self.prepared)
        plan, settings = self.plan, self.plan.policy.sandbox
        gateway, network = self._gateway.result(), self._network.result()
        notices = gateway.notices(note_ca)
        launch = self.prepared.launch(
            listen_host=network.gateway,
            listen_port=PROXY_PORT,
            start=self._describe(image, self.tripwire.self_check(self._check_not_killed)),
            network=Network(
                subnet=str(network.subnet),
                spare_addresses=tuple(following(network.gateway, self._spares)),
                tripwire_socket=TRIPWIRE_SOCKET,
                host_ports=socket_paths(SOCKETS, settings.host_ports),
            ),
            silence_seconds=SILENCE_SECONDS if self._can_go_silent else None,
            ask_seconds=plan.ask_seconds,
            answer_seconds=plan.answer_seconds,
            has_asker=plan.asker is not None,
            addons_socket=ADDONS_SOCKET if self.prepared.scripts else None,
        )
        self.gateway_client = GatewayClient(
            notices, gateway.write, self.prepared, partial(self._halt, on_halt), plan.asker
        )
        with self.prepared.folder.starting():
            try:
                ready = self.gateway_client.start(launch)
            except EgressError as error:
                raise EgressError(f"{error}. {gateway.last_error}".strip()) from None
        if ready.ca_pem != self._ca_pem:  # The workload's files get the first line's.
            raise EgressError(f"nothing was run, as {ALTERED.message}.")
        if launch.silence_seconds:
            self.on_suspension = self._allow_for_suspension
            on_ca()  # Only from now on is a silence noticed, which ends a write that hangs.
        self._host_ports.result()
        if self._addons:
            self._addons.process.load(self.prepared.scripts, plan.notify)

    def _allow_for_suspension(self, begins: bool) -> None:
        """The watchdog keeps the limits meanwhile, so the gateway may wait for as long as they."""
        assert self.gateway_client
        longer = self.plan.policy.sandbox.limits.timeout if begins else 0
        self.gateway_client.allow_silence(SILENCE_SECONDS + longer)

    def _halt(self, on_halt: Callable[[Halted], None], halted: Halted) -> None:
        if self.gateway_client and self.gateway_client.lost:
            self._lost = halted.message
            self.engine.cut()  # First, or ending the workload would wait for the engine.
        on_halt(halted)

    def _client_env(self) -> dict[str, str]:
        from egress.launch.clients import client_env

        network = self._network.result()
        proxy = f"http://{network.gateway}:{PROXY_PORT}"
        own = [HOSTNAME, network.workload, *self.local_names]
        return client_env(self.prepared.policy, proxy_url=proxy, folder=CLIENT_FILES, own_names=own)

    def _remove_dead_runs(self) -> None:
        with suppress(EgressError, OSError):  # `egress clean` would say what went wrong.
            cleanup.remove_dead_runs(self.engine, in_passing=True)


def _keep_beating(watchdogs_input: IO[bytes]) -> None:
    with suppress(OSError, ValueError):  # The run is over, and the watchdog has been ended.
        while True:
            watchdogs_input.write(b".")
            time.sleep(watchdog.BEAT_SECONDS)
