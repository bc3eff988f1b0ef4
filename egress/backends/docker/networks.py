"""A run's two networks. Their subnets are small and our own, as Docker's pool lasts for 30."""

import os
import random
from ipaddress import IPv4Network, ip_network
from pathlib import Path
from typing import NamedTuple

from docker.errors import APIError, NotFound
from docker.types import IPAMConfig, IPAMPool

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
    mtu = next((b["Options"].get(MTU) for b in bridges if b["Name"] == "bridge"), None)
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
        for subnet in free_subnets(_pool(), _host_routes())[:ATTEMPTS]:
            try:
                engine.api.create_network(
                    name,
                    driver="bridge",
                    internal=role == "internal",
                    options=options,
                    labels=run_lock.labels(role),
                    ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=str(subnet))]),
                )
            except APIError as error:
                if "overlap" not in str(error).lower():
                    raise
            else:
                return name, subnet
    raise EgressError(
        f"no free subnet is left in {_pool()}. Run `egress clean`, "
        f"or name another range in {POOL_VARIABLE}, such as 10.213.0.0/16."
    )


def _pool() -> IPv4Network:
    text = os.environ.get(POOL_VARIABLE) or POOL
    try:
        pool = ip_network(text.strip())
    except ValueError:
        pool = None
    if not isinstance(pool, IPv4Network) or pool.prefixlen >= PREFIX:
        raise EgressError(f"{POOL_VARIABLE}={text} is not an IPv4 range of /{PREFIX - 1} or more.")
    return pool


def _host_routes() -> list[IPv4Network]:
    found = routes() if Path("/proc/net/route").exists() else []
    return [IPv4Network((network, bits)) for network, bits, _ in found]
