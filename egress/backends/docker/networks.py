"""A run's two networks. Their subnets are small and our own, as Docker's pool lasts for 30."""

import os
import random
from ipaddress import IPv4Network, ip_network
from pathlib import Path
from typing import NamedTuple

from docker.errors import APIError, NotFound

from egress.backends.docker.engine import DockerEngine, explained
from egress.errors import EgressError
from egress.in_container.tripwire.self_check import routes
from egress.sandbox.run_lock import LABEL, RunLock

POOL = "198.19.0.0/16"
"""Set aside for tests of network equipment (RFC 2544), so neither public nor in a company's use."""
POOL_VARIABLE = "EGRESS_ADDRESS_POOL"
PREFIX = 26
MAX_SPARES = 59
ATTEMPTS = 20
MTU = "com.docker.network.driver.mtu"
NO_HOST_ADDRESS = "com.docker.network.bridge.inhibit_ipv4"
IPV6 = "com.docker.network.enable_ipv6"
TAKEN = ("overlap", "is already used")
"""How Docker and Podman say that a subnet is."""


class InternalNetwork(NamedTuple):
    """Docker keeps the subnet's first address. The gateway's spare addresses follow its own."""

    name: str
    subnet: IPv4Network

    @property
    def workload(self) -> str:
        return str(self.subnet[2])

    @property
    def gateway(self) -> str:
        return str(self.subnet[3])


def create_internal(engine: DockerEngine, run_lock: RunLock) -> InternalNetwork:
    return InternalNetwork(*_create(engine, run_lock, "internal", {NO_HOST_ADDRESS: "true"}))


def create_uplink(engine: DockerEngine, run_lock: RunLock) -> str:
    """One for each run, so that no other container is beside the gateway."""
    with explained("read the engine's MTU"):
        bridges = engine.api.networks(names=["bridge"])
    mtu = next(((b["Options"] or {}).get(MTU) for b in bridges if b["Name"] == "bridge"), None)
    return _create(engine, run_lock, "uplink", {MTU: mtu} if mtu else {})[0]


def check_uplink(engine: DockerEngine, name: str) -> None:
    with explained(f"look for the network {name}"):
        try:
            network = engine.api.inspect_network(name)
        except NotFound:
            raise EgressError(
                f"--uplink: there is no Docker network {name!r}. See `docker network ls`."
            ) from None
    if network["Driver"] in ("host", "null") or LABEL in (network["Labels"] or {}):
        raise EgressError(
            f"--uplink: the gateway cannot be on {name!r} and on a sandbox's network at once. "
            "Name a bridge network, or leave --uplink out."
        )


def free_subnets(pool: IPv4Network, taken: list[IPv4Network]) -> list[IPv4Network]:
    """In random order, so that runs which start together seldom pick the same one."""
    # A route that covers the whole pool is a way out, as a VPN's is, and not a neighbour.
    near = [n for n in taken if n.overlaps(pool) and n.prefixlen >= pool.prefixlen]
    size, first = 2 ** (32 - PREFIX), int(pool.network_address)
    starts = range(first, first + pool.num_addresses, size)
    sample = (IPv4Network((s, PREFIX)) for s in random.sample(starts, min(len(starts), 64)))
    return [subnet for subnet in sample if not any(map(subnet.overlaps, near))]


def _create(
    engine: DockerEngine, run_lock: RunLock, role: str, options: dict[str, str]
) -> tuple[str, IPv4Network]:
    name = f"egress-{run_lock.path.name}-{role}"
    with explained(f"create the {role} network"):
        for subnet in free_subnets(_pool(), _in_use(engine))[:ATTEMPTS]:
            try:
                if engine.is_podman and role == "internal":
                    _create_podmans_internal(engine, name, subnet, run_lock.labels(role))
                else:
                    _create_bridge(engine, name, subnet, run_lock.labels(role), role, options)
            except APIError as error:
                if not any(words in str(error).lower() for words in TAKEN):
                    raise
            else:
                return name, subnet
    raise EgressError(
        f"no free subnet is left in {_pool()}. Run `egress clean`, "
        f"or name another range in {POOL_VARIABLE}, such as 10.213.0.0/16."
    )


def _create_bridge(
    engine: DockerEngine,
    name: str,
    subnet: IPv4Network,
    labels: dict[str, str],
    role: str,
    options: dict[str, str],
) -> None:
    """Not by the SDK, which cannot say no to IPv6: an engine may give it to every new network."""
    network = {
        "Name": name,
        "Driver": "bridge",
        "Internal": role == "internal",
        "EnableIPv6": False,
        # Before Docker 27, an engine's default options win over the field.
        "Options": options if engine.is_podman else options | {IPV6: "false"},
        "Labels": labels,
        "IPAM": {"Driver": "default", "Config": [{"Subnet": str(subnet)}]},
    }
    engine.ask("POST", "networks/create", json=network, timeout=engine.api.timeout)


def _create_podmans_internal(
    engine: DockerEngine, name: str, subnet: IPv4Network, labels: dict[str, str]
) -> None:
    """Podman drops NO_HOST_ADDRESS. It keeps off an internal network that needs no DNS of it."""
    network = {
        "name": name,
        "driver": "bridge",
        "internal": True,
        "dns_enabled": False,
        "ipv6_enabled": False,
        "labels": labels,
        "subnets": [{"subnet": str(subnet)}],
    }
    engine.libpod("POST", "networks/create", json=network)


def _pool() -> IPv4Network:
    text = os.environ.get(POOL_VARIABLE) or POOL
    try:
        pool = ip_network(text.strip())
    except ValueError:
        pool = None
    if not isinstance(pool, IPv4Network) or pool.prefixlen >= PREFIX:
        raise EgressError(f"{POOL_VARIABLE}={text} is not an IPv4 range of /{PREFIX - 1} or more.")
    return pool


def _in_use(engine: DockerEngine) -> list[IPv4Network]:
    """The host's routes if they are the engine's too, and else the engine's networks."""
    if engine.seems_local and Path("/proc/net/route").exists():
        return [IPv4Network((network, bits)) for network, bits, _ in routes()]
    ranges = (each for n in engine.api.networks() for each in (n["IPAM"] or {}).get("Config") or ())
    subnets = (ip_network(each["Subnet"], strict=False) for each in ranges if each.get("Subnet"))
    return [subnet for subnet in subnets if isinstance(subnet, IPv4Network)]
