"""The programs in the gateway's pod: the gateway, the addons and the relay of the host's ports."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from egress.backends.kubernetes import pod_states
from egress.backends.kubernetes.checker import Checker
from egress.backends.kubernetes.cluster import Cluster
from egress.backends.kubernetes.manifests import ADDONS, ADDONS_FOLDER, GATEWAY, SOCKETS, python
from egress.backends.kubernetes.objects import RunObjects
from egress.backends.kubernetes.self_check import Place
from egress.backends.kubernetes.settings import PROXY_PORT, tcp_hosts
from egress.backends.kubernetes.streams import Streams
from egress.errors import EgressError
from egress.gateway.encryption import new_output_key
from egress.gateway.messages import SILENCE_SECONDS, Halted, Network
from egress.in_container.host_ports import socket_paths
from egress.policy.addresses import is_public
from egress.records import StartRecord
from egress.sandbox.addons_process import AddonsProcess
from egress.sandbox.host_ports import serve_host_ports
from egress.sandbox.resources import RunPlan

if TYPE_CHECKING:
    from egress.launch.gateway_client import GatewayClient
    from egress.launch.prepare import Prepared

ADDONS_SOCKET = f"{ADDONS_FOLDER}/gateway.sock"


class GatewayPod:
    """Each container's first process ends when we fall silent, and the others die with it."""

    def __init__(self, cluster: Cluster, objects: RunObjects, plan: RunPlan) -> None:
        self._cluster, self._objects, self._plan = cluster, objects, plan
        self._closers: list[Callable[[], None]] = []
        self._addons: AddonsProcess | None = None

    def connect(self) -> None:
        """Waits for the pod, and has the gateway import its code meanwhile."""
        has_addons = bool(self._plan.policy.addons)
        pod = self._objects.running(GATEWAY, GATEWAY, *([ADDONS] if has_addons else []))
        self._name, self._node = pod["metadata"]["name"], pod_states.addresses(pod, "host")
        self.place = Place(self._keep_alive(GATEWAY), pod_states.addresses(pod))
        if not (ipv4 := [address for address in self.place.addresses if ":" not in address]):
            raise EgressError(
                "nothing was run, as this cluster gives its pods only IPv6 addresses, and the "
                "gateway serves its workload over IPv4. Use a cluster with IPv4 or with both."
            )
        self.address = ipv4[0]
        self._gateway = self._run(GATEWAY, python("bundle", "egress.addons.engine"))
        if has_addons:
            self._keep_alive(ADDONS)
            scripts = python("bundle", "egress.addons.scripts", ADDONS_SOCKET)
            streams = self._run(ADDONS, python("no_network", *scripts))
            self._addons = AddonsProcess(streams.lines(), streams.write, lambda: streams.last_error)
            self._closers.append(self._addons.await_done)

    def client(self, prepared: "Prepared", on_halt: Callable[[Halted], None]) -> "GatewayClient":
        from egress.launch.gateway_client import GatewayClient

        self._prepared, streams = prepared, self._gateway
        self._client = GatewayClient(
            streams.lines(), streams.write, prepared, on_halt, self._plan.asker
        )
        return self._client

    def launch(self, start: StartRecord, workload: list[str], of_the_cluster: list[str]) -> str:
        """After `client`. The lists are of addresses. Gives the certificate of the run's CA."""
        plan, prepared = self._plan, self._prepared
        if ports := sorted(set(plan.policy.sandbox.host_ports)):
            serve_host_ports(self._run(GATEWAY, python("host_ports", SOCKETS, *ports)), ports)
        # The private ones are refused anyway, but some clusters number themselves publicly.
        known = {*of_the_cluster, *workload, *self._node, *self.place.addresses}
        launch = prepared.launch(
            listen_host=self.address,
            listen_port=PROXY_PORT,
            start=start,
            network=Network(
                subnet=next(f"{address}/32" for address in workload if ":" not in address),
                host_ports=socket_paths(SOCKETS, ports),
                tcp_hosts=tcp_hosts(plan.policy),
                never_dialled=tuple(sorted(filter(is_public, known))),
            ),
            ask_seconds=plan.ask_seconds,
            answer_seconds=plan.answer_seconds,
            has_asker=plan.asker is not None,
            addons_socket=ADDONS_SOCKET if self._addons else None,
            silence_seconds=SILENCE_SECONDS,
            output_key=new_output_key(),
        )
        with prepared.folder.starting():
            try:
                ca_pem = self._client.start(launch).ca_pem
            except EgressError as error:
                raise EgressError(f"{error}. {self._gateway.last_error}".strip()) from None
        if self._addons:
            self._addons.load(prepared.scripts, plan.notify)
        return ca_pem

    def close(self) -> None:
        for close in reversed(self._closers):
            close()

    def _keep_alive(self, container: str) -> Checker:
        checker = Checker(GATEWAY, self._cluster.attach(self._name, container))
        self._closers.append(checker.close)
        return checker

    def _run(self, container: str, command: list[str]) -> Streams:
        streams = self._cluster.exec(self._name, container, command)
        self._closers.append(streams.close)
        return streams
