"""Which of Compose's settings a service behind the gateway may have.

Any that is not listed is refused, so one that a later Compose adds cannot open a way out.
"""

from collections.abc import Callable, Iterator
from typing import Any

from egress.errors import EgressError

Settings = dict[str, Any]

KEPT = frozenset(
    {
        *("attach", "command", "configs", "container_name", "cpu_shares", "depends_on"),
        *("entrypoint", "group_add", "healthcheck", "labels", "logging", "mem_reservation"),
        *("platform", "profiles", "read_only", "restart", "scale", "secrets", "shm_size"),
        *("stdin_open", "stop_grace_period", "stop_signal", "tmpfs", "tty", "ulimits"),
        "working_dir",
    }
)
"""Handed to Compose as they are."""
REWRITTEN = frozenset(
    {
        *("build", "cap_drop", "cpus", "deploy", "environment", "expose", "hostname", "image"),
        *("init", "mem_limit", "memswap_limit", "network_mode", "networks", "pids_limit"),
        *("pull_policy", "security_opt", "user", "volumes"),
    }
)
"""Taken into account, and replaced by what the sandbox needs."""
DEPLOY_KEPT = ("replicas", "restart_policy")

_NETWORK = "it would be a way out that the gateway does not see"
_POWER = "it could be used to get round the gateway"
_NAMES = "only the gateway answers names. For a fixed address, use upstream.hosts in the policy"
REASONS = {
    "networks": f"{_NETWORK}. Services reach each other by name without it",
    "network_mode": f"{_NETWORK}. Only `none` is taken",
    "ports": f"{_NETWORK}. For a recorded port on loopback, use the policy's sandbox.publish",
    "external_links": _NETWORK,
    "links": "services reach each other by name without it",
    "logging": "a driver other than json-file, local or none sends the output elsewhere",
    "security_opt": f"{_POWER}. Only no-new-privileges is taken",
    "deploy": "only replicas, restart_policy and resources.limits are taken",
    "volumes_from": "its mounts cannot be checked. Name the volumes themselves",
    **dict.fromkeys(("dns", "dns_opt", "dns_search", "extra_hosts"), _NAMES),
    **dict.fromkeys(("privileged", "cap_add", "devices", "device_cgroup_rules", "sysctls"), _POWER),
    **dict.fromkeys(("pid", "ipc", "uts", "cgroup", "userns_mode", "use_api_socket"), _POWER),
}
UNKNOWN = "Egress cannot tell that it is safe"

_HARMLESS: dict[str, Callable[[Any], bool]] = {
    "networks": lambda networks: set(networks) == {"default"},
    "network_mode": lambda mode: mode == "none",
    "logging": lambda logging: logging.get("driver") in (None, "json-file", "local", "none"),
    "security_opt": lambda options: all(o.startswith("no-new-privileges") for o in options),
    "deploy": lambda deploy: (
        _used(deploy) <= {*DEPLOY_KEPT, "resources"}
        and _used(deploy.get("resources") or {}) <= {"limits"}
    ),
}


def check_settings(model: Settings) -> None:
    """Names every setting that is in the way, so that one edit mends them all."""
    if problems := list(_problems(model)):
        lines = "".join(f"\n  {problem}." for problem in problems)
        raise EgressError(f"nothing was started. Remove these from the Compose file:{lines}")


def local_names(model: Settings) -> list[str]:
    """All that the services may call each other."""
    names = []
    for name, service in model["services"].items():
        network = (service.get("networks") or {}).get("default") or {}
        names += [name, service.get("hostname"), service.get("container_name")]
        names += network.get("aliases") or ()
    return list(dict.fromkeys(filter(None, names)))


def _problems(model: Settings) -> Iterator[str]:
    for name, service in model["services"].items():
        for key in sorted(_used(service)):
            if not (_HARMLESS[key](service[key]) if key in _HARMLESS else key in KEPT | REWRITTEN):
                yield f"services.{name}.{key}: {REASONS.get(key, UNKNOWN)}"
    if _used((model.get("networks") or {}).get("default") or {}) - {"name", "internal"}:
        yield "networks.default: the services get a network of Egress's own"
    for name, volume in (model.get("volumes") or {}).items():
        if not is_plain(volume or {}):
            yield f"volumes.{name}: a driver or its options can lead to the host or to a server"
    for kind in ("secrets", "configs"):
        for name, entry in (model.get(kind) or {}).items():
            if _used(entry) - {"name", "file", "content", "labels"}:
                yield f"{kind}.{name}: it must be a file. Put a credential in the policy instead"


def is_plain(volume: Settings) -> bool:
    return volume.get("driver") in (None, "local") and not volume.get("driver_opts")


def _used(settings: Settings) -> set[str]:
    """`privileged: false` and `ports: []` ask for nothing."""
    return {key for key, value in settings.items() if value and not key.startswith("x-")}
