"""The containers that control a workload's traffic: the gateway's, the tripwire's, the addons'."""

import json
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from egress.backends.docker.engine import CONFINED, DockerEngine, explained
from egress.backends.docker.images.catalog import python
from egress.backends.docker.networks import InternalNetwork
from egress.backends.docker.volumes import volume_mount
from egress.errors import EgressError
from egress.in_container.channels import MOST_CHANNELS, WINDOW
from egress.in_container.tripwire.program import CAPABILITIES, NEEDS
from egress.sandbox.addons_process import AddonsProcess
from egress.sandbox.commands import KILLED, STDOUT
from egress.sandbox.run_lock import RunLock
from egress.threads import in_background

PROXY_PORT = 3128
HOSTNAME = "sandbox"
SOCKETS = "/egress/sockets"
TRIPWIRE_SOCKET = f"{SOCKETS}/tripwire.sock"
ADDONS_FOLDER = f"{SOCKETS}/addons"
"""A volume of its own. The addons' container gets only this: the other sockets lead elsewhere."""
ADDONS_SOCKET = f"{ADDONS_FOLDER}/gateway.sock"
OWN_USER = "61002:61002"
"""Of all that need no privilege. A rootless engine has only the ids up to 65536."""
TRIPWIRE = "egress.in_container.tripwire.program"
TUN = "/dev/net/tun"
ANSWER_SECONDS = 300
GATEWAY_MEMORY = 2**31
ADDONS_MEMORY = 2**31
KEPT_OF_ERRORS = 4000
WITH_IPV6 = {f"net.ipv6.conf.{name}.disable_ipv6": "0" for name in ("default", "lo")}
"""For the tripwire's device and loopback. The real interface stays without."""
PODMANS_INTERFACE = {"net.ipv6.conf.eth0.disable_ipv6": "1"}
"""Podman leaves it a link-local address, from which its bridge's could be reached."""

_SEES_REQUESTS = {
    "ReadonlyRootfs": True,
    "Tmpfs": {"/tmp": "size=256m,mode=1777"},
    "PidsLimit": 512,
    "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
}
"""Of the gateway's container and the addons'."""


def room_for(connections: int) -> dict[str, Any]:
    """Of a container that relays ports. A connection takes a window, buffers and four threads."""
    return {
        "ReadonlyRootfs": True,
        "Memory": 2**26 + 2 * WINDOW * connections,
        "PidsLimit": 128 + 5 * connections,
    }


class OwnContainers(NamedTuple):
    """Where a run's own containers are made, under whose labels, and from which image."""

    engine: DockerEngine
    run_lock: RunLock
    image: str


class Attached:
    """A container whose input we hold. When we die it closes, and the program inside ends."""

    def __init__(self, own: OwnContainers, role: str, host: dict[str, Any], **config: Any) -> None:
        self._engine, self._role = own.engine, role
        self._errors = bytearray()
        self.id = own.engine.create(
            own.run_lock.name(role),
            image=own.image,
            host=CONFINED | host,
            Labels=own.run_lock.labels(role),
            OpenStdin=True,
            StdinOnce=True,
            **config,
        )
        self.streams = own.engine.attach(self.id)

    def start(self) -> None:
        with explained(f"start the {self._role}"):
            self._engine.api.start(self.id)

    def check_not_killed(self) -> None:
        """Also raises if the engine cannot be asked."""
        with explained(f"look at the {self._role}"):
            state = self._engine.api.inspect_container(self.id)["State"]
        if not state["Running"] and state["ExitCode"] == KILLED:
            raise EgressError(f"nothing was run, as the {self._role} died: it was killed.")

    def lines(self) -> Iterator[bytes]:
        return self.streams.lines(self._errors)

    def output(self) -> Iterator[bytes]:
        for stream, piece in self.streams:
            if stream == STDOUT:
                yield piece
            else:
                self._errors = (self._errors + piece)[-KEPT_OF_ERRORS:]

    def write(self, data: bytes) -> None:
        self.streams.write(data)

    def close(self) -> None:
        self.streams.close()

    @property
    def last_error(self) -> str:
        return self._errors.decode(errors="replace").strip().rpartition("\n")[2]


class GatewayContainer(Attached):
    def __init__(
        self,
        own: OwnContainers,
        network: InternalNetwork,
        spares: int,
        mounts: list[dict[str, Any]],
        sandbox: str | None,
    ) -> None:
        names = [own.run_lock.run, sandbox] if sandbox else [own.run_lock.run]
        user, command = OWN_USER, python("bundle", "egress.addons.engine", *names)
        host: dict[str, Any] = _SEES_REQUESTS | {
            "NetworkMode": network.name,
            "Mounts": mounts,
            "Memory": GATEWAY_MEMORY,
            "Sysctls": {
                "net.ipv4.ip_forward": "0",
                "net.ipv4.ip_unprivileged_port_start": "0",
                # Each address answers on its own network alone.
                "net.ipv4.conf.all.arp_ignore": "1",
                "net.ipv4.conf.all.rp_filter": "1",
            },
        }
        if spares:
            user, command = "0:0", python("addresses", user, network.gateway, spares, *command)
            host["CapAdd"] = ["NET_ADMIN", "SETUID", "SETGID", "SETPCAP"]
        config = {"User": user, "Cmd": command, "NetworkingConfig": _at(network, network.gateway)}
        super().__init__(own, "gateway", host, Env=["HOME=/tmp"], **config)

    def notices(self, on_ca: Callable[[str], None]) -> Iterator[bytes]:
        """The control channel's lines. The CA's certificate comes before them, and is read now."""
        lines, has_ca = self.lines(), Future[None]()

        def read_ca() -> None:
            try:
                on_ca(json.loads(next(lines)))
                has_ca.set_result(None)
            except Exception as error:
                has_ca.set_exception(error)

        def rest() -> Iterator[bytes]:
            has_ca.result()
            yield from lines

        in_background(read_ca)
        return rest()

    def join(self, uplink: str) -> None:
        with explained("connect the gateway to its uplink"):
            self._engine.api.connect_container_to_network(self.id, uplink)


class HostPortsContainer(Attached):
    """Takes the gateway's connections to the host's ports, and hands them to the host."""

    def __init__(self, own: OwnContainers, sockets: str, ports: Iterable[int]) -> None:
        host = room_for(MOST_CHANNELS) | {
            "NetworkMode": "none",
            "Mounts": [volume_mount(sockets, SOCKETS, writable=True)],
        }
        command = python("host_ports", SOCKETS, *ports)
        super().__init__(own, "host-ports", host, User=OWN_USER, Cmd=command)


class AddonsContainer(Attached):
    """Runs the policy's scripts. It has no network, no credential and no file of the host's."""

    def __init__(self, own: OwnContainers, volume: str) -> None:
        host = _SEES_REQUESTS | {
            "NetworkMode": "none",
            "Mounts": [volume_mount(volume, ADDONS_FOLDER)],
            "Memory": ADDONS_MEMORY,
        }
        command = python("bundle", "egress.addons.scripts", ADDONS_SOCKET)
        super().__init__(own, "addons", host, User=OWN_USER, Cmd=command, Env=["HOME=/tmp"])
        self.process = AddonsProcess(self.lines(), self.write, lambda: self.last_error)

    def close(self) -> None:
        self.process.await_done()
        super().close()


class TripwireContainer(Attached):
    def __init__(
        self,
        own: OwnContainers,
        network: InternalNetwork,
        spares: int,
        sockets: str,
        hosts: dict[str, str],
    ) -> None:
        self._create = partial(self._make, own, network, spares, sockets, hosts)
        self._flushing = threading.Lock()
        self._create(WITH_IPV6 | (PODMANS_INTERFACE if own.engine.is_podman else {}))

    def _make(
        self,
        own: OwnContainers,
        network: InternalNetwork,
        spares: int,
        sockets: str,
        hosts: dict[str, str],
        sysctls: dict[str, str],
    ) -> None:
        host = {
            "NetworkMode": network.name,
            # Docker's own resolver hands its questions on to these alone.
            "Dns": [network.gateway],
            "DnsSearch": ["."],
            "ExtraHosts": [f"{name}:{address}" for name, address in hosts.items()],
            "CapAdd": list(CAPABILITIES),
            "Devices": [{"PathOnHost": TUN, "PathInContainer": TUN, "CgroupPermissions": "rw"}],
            "Mounts": [volume_mount(sockets, SOCKETS)],
            "Memory": 2**28,
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0", **sysctls},
        }
        super().__init__(
            own,
            "tripwire",
            host,
            User="0:0",
            Hostname=HOSTNAME,
            Cmd=python("bundle", TRIPWIRE, network.gateway, spares, TRIPWIRE_SOCKET, "--attached"),
            NetworkingConfig=_at(network, network.workload),
        )
        self._said: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        in_background(_pass_on, self.lines(), self._said)

    def start(self) -> None:
        """Its `id` is final only after this.

        No engine says whether its kernel has IPv6, but by failing to set it up.
        """
        try:
            super().start()
        except EgressError as error:
            if TUN in str(error):
                raise EgressError(f"{error}. {NEEDS}.") from None
            if "disable_ipv6" not in str(error):
                raise
            self.close()
            self._engine.remove(self.id)
            self._create({})
            super().start()

    def self_check(self, meanwhile: Callable[[], None]) -> dict[str, bool]:
        results: dict[str, bool] = json.loads(self._expect(meanwhile=meanwhile))
        if not all(results.values()):
            self._expect()  # It says why, and exits.
        return results

    def await_armed(self, meanwhile: Callable[[], None]) -> None:
        self._expect(meanwhile=meanwhile)

    def flush(self) -> bool:
        """Has it report what it still holds. False if it is dead."""
        with self._flushing, suppress(OSError, EgressError):
            self.streams.write(b"\n")
            return bool(self._expect(seconds=30))
        return False

    def _expect(
        self, seconds: int = ANSWER_SECONDS, meanwhile: Callable[[], None] = lambda: None
    ) -> bytes:
        """`meanwhile` is called each second, and raises if there is no point in waiting."""
        for _ in range(seconds):
            with suppress(queue.Empty):
                if line := self._said.get(timeout=1):
                    return line
                self._said.put(b"")
                break
            meanwhile()
        why = self.last_error or "the tripwire died"
        raise EgressError(f"nothing was run, as {why}. `egress doctor` checks this machine.")


def _pass_on(lines: Iterable[bytes], said: queue.SimpleQueue[bytes]) -> None:
    for line in lines:
        said.put(line)
    said.put(b"")


def _at(network: InternalNetwork, address: str) -> dict[str, Any]:
    return {"EndpointsConfig": {network.name: {"IPAMConfig": {"IPv4Address": address}}}}
