"""The containers that control a workload's traffic: the gateway's, the tripwire's, the addons'."""

import json
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from egress.backends.docker.engine import CONFINED, DockerEngine, bind, explained
from egress.backends.docker.images.catalog import python
from egress.backends.docker.networks import InternalNetwork
from egress.errors import EgressError
from egress.gateway.messages import ADDONS_LOADED, Script, encode
from egress.in_container.tripwire.program import CAPABILITIES, NEEDS
from egress.sandbox.commands import KILLED
from egress.sandbox.run_lock import RunLock

PROXY_PORT = 3128
HOSTNAME = "sandbox"
SOCKETS = "/egress/sockets"
TRIPWIRE_SOCKET = f"{SOCKETS}/tripwire.sock"
ADDONS_FOLDER = "addons"
"""Within the sockets' folder. The addons' container gets only this: the rest lead elsewhere."""
ADDONS_SOCKET = f"{SOCKETS}/{ADDONS_FOLDER}/gateway.sock"
TRIPWIRE = "egress.in_container.tripwire.program"
TUN = "/dev/net/tun"
ANSWER_SECONDS = 300
GATEWAY_MEMORY = 2**31
ADDONS_MEMORY = 2**31
DONE_SECONDS = 2
LONGEST_PRINTED = 2000

_AS_THE_USER = {
    "ReadonlyRootfs": True,
    "Tmpfs": {"/tmp": "size=256m,mode=1777"},
    "PidsLimit": 512,
    "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
}
"""Of the containers that run as the user and see requests: the gateway's and the addons'."""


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

    @property
    def last_error(self) -> str:
        return self._errors.decode(errors="replace").strip().rpartition("\n")[2]


class GatewayContainer(Attached):
    def __init__(self, own: OwnContainers, network: InternalNetwork, spares: int) -> None:
        user, command = f"{os.getuid()}:{os.getgid()}", python("bundle", "egress.addons.engine")
        host: dict[str, Any] = _AS_THE_USER | {
            "NetworkMode": network.name,
            "Mounts": [
                bind(own.run_lock.folder("sockets"), SOCKETS, writable=True),
            ],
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

    def join(self, uplink: str) -> None:
        with explained("connect the gateway to its uplink"):
            self._engine.api.connect_container_to_network(self.id, uplink)


class AddonsContainer(Attached):
    """Runs the policy's scripts. It has no network, no credential and no file of the host's."""

    def __init__(self, own: OwnContainers) -> None:
        folder = own.run_lock.folder("sockets") / ADDONS_FOLDER
        folder.mkdir()
        host = _AS_THE_USER | {
            "NetworkMode": "none",
            "Mounts": [bind(folder, f"{SOCKETS}/{ADDONS_FOLDER}")],
            "Memory": ADDONS_MEMORY,
        }
        user = f"{os.getuid()}:{os.getgid()}"
        command = python("bundle", "egress.addons.scripts", ADDONS_SOCKET)
        super().__init__(own, "addons", host, User=user, Cmd=command, Env=["HOME=/tmp"])
        self._loaded: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._listener: threading.Thread | None = None

    def load(self, scripts: list[Script], notify: Callable[[str], None]) -> None:
        """Once the gateway listens. `notify` gets what the scripts print, from now on."""
        self._listener = threading.Thread(target=self._listen, args=(notify,), daemon=True)
        self._listener.start()
        with suppress(OSError):
            self.streams.write(encode(scripts))
        try:
            if not self._loaded.get(timeout=ANSWER_SECONDS):
                raise EgressError(printable(self.last_error) or "the addons' process died.")
        except queue.Empty:
            raise EgressError(f"the addons did not load within {ANSWER_SECONDS} seconds.") from None

    def close(self) -> None:
        """Once the gateway has gone, the scripts get their `done` hook and their process ends."""
        if self._listener:
            self._listener.join(DONE_SECONDS)
        self.streams.close()

    def _listen(self, notify: Callable[[str], None]) -> None:
        for line in self.lines():
            if (text := line.decode(errors="replace").rstrip()) == ADDONS_LOADED:
                self._loaded.put(True)
            elif text:
                with suppress(Exception):  # A script that prints must never wait for a reader.
                    notify(f"addon: {printable(text)}")
        self._loaded.put(False)


def printable(text: str) -> str:
    """What a script or a command prints must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:LONGEST_PRINTED])


class TripwireContainer(Attached):
    def __init__(
        self, own: OwnContainers, network: InternalNetwork, spares: int, local_names: list[str]
    ) -> None:
        sysctls = {"net.ipv4.ip_unprivileged_port_start": "0"}
        if Path("/proc/sys/net/ipv6").exists():
            # For the tripwire's device and loopback. The real interface stays without.
            sysctls |= {f"net.ipv6.conf.{name}.disable_ipv6": "0" for name in ("default", "lo")}
        host = {
            "NetworkMode": network.name,
            # Docker's own resolver hands its questions on to these alone.
            "Dns": [network.gateway],
            "DnsSearch": ["."],
            "ExtraHosts": [f"{name}:127.0.0.1" for name in local_names],
            "CapAdd": list(CAPABILITIES),
            "Devices": [{"PathOnHost": TUN, "PathInContainer": TUN, "CgroupPermissions": "rw"}],
            "Mounts": [bind(own.run_lock.folder("sockets"), SOCKETS)],
            "Memory": 2**28,
            "Sysctls": sysctls,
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
        self._flushing = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def start(self) -> None:
        try:
            super().start()
        except EgressError as error:
            if TUN not in str(error):
                raise
            raise EgressError(f"{error}. {NEEDS}.") from None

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

    def _listen(self) -> None:
        for line in self.lines():
            self._said.put(line)
        self._said.put(b"")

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


def _at(network: InternalNetwork, address: str) -> dict[str, Any]:
    return {"EndpointsConfig": {network.name: {"IPAMConfig": {"IPv4Address": address}}}}
