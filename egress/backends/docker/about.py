"""What an engine says of itself and of its machine, which need not be the host."""

import hashlib
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from egress.backends.docker.endpoint import Endpoint

Kind = Literal["Docker", "Podman"]
DESKTOP_SYSTEMS = ("Docker Desktop", "OrbStack", "Rancher Desktop")
DESKTOP_MACHINES = ("colima", "lima-")
LIMITS = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpus": "CpuCfsQuota"}
"""By the policy's name for each, the key by which Docker says that it can enforce it."""
ORDINARY_RUNTIMES = ("runc", "crun", "io.containerd.runc.v2", "youki", "nvidia")
"""Their containers run on the engine's kernel, and can share a process namespace."""
CONTROLLERS = {"memory": "memory", "pids": "pids", "cpus": "cpu"}


@dataclass(frozen=True)
class About:
    kind: Kind
    version: str
    architecture: str
    """As images name it: amd64, arm64."""
    cpus: int
    is_rootless: bool
    """Root in a container is the user who runs the engine, and every other id a subordinate one."""
    remaps_users: bool
    """An id in a container is another id outside: rootless, or Docker's userns-remap."""
    is_desktop: bool
    """It is in a virtual machine on the host, as with Docker Desktop and Colima."""
    is_remote: bool
    """It is reached by ssh:// or tcp://. A socket may lead to another machine too."""
    has_selinux: bool
    is_snap: bool
    runtimes: tuple[str, ...]
    default_runtime: str
    ignored_limits: tuple[str, ...]
    """Those of `LIMITS` that it would accept and not enforce."""
    id: str
    """Twelve hex digits, the same by whichever way the engine is reached."""
    address: str

    def __str__(self) -> str:
        traits = {
            "rootless": self.is_rootless,
            "users remapped": self.remaps_users and not self.is_rootless,
            "in a desktop VM": self.is_desktop,
            "remote": self.is_remote,
        }
        said = [self.architecture, *(trait for trait, holds in traits.items() if holds)]
        return f"{self.kind} {self.version} ({', '.join(said)}) at {self.address}"


def kind_of(version: Mapping[str, Any]) -> Kind:
    names = (part.get("Name", "") for part in version.get("Components") or ())
    return "Podman" if any(name.startswith("Podman") for name in names) else "Docker"


def describe(
    endpoint: Endpoint,
    version: Mapping[str, Any],
    info: Mapping[str, Any],
    controllers: Callable[[], Collection[str]],
) -> About:
    """From the engine's answers to /version and /info. `controllers` asks Podman."""
    kind, machine = kind_of(version), str(info.get("Name"))
    security = {each.split(",")[0] for each in info.get("SecurityOptions") or ()}
    is_rootless = "name=rootless" in security
    # Podman makes up a new ID for each answer.
    identity = f"{info.get('ID') if kind == 'Docker' else machine} {info.get('DockerRootDir')}"
    if is_rootless and str(info.get("CgroupVersion")) != "2":
        ignored = tuple(LIMITS)  # Whatever it says: only cgroup v2 is ever handed to a user.
    elif kind == "Podman":
        # It says that it can limit memory and processes, whatever it has been handed.
        handed = controllers() if is_rootless else CONTROLLERS.values()
        ignored = tuple(limit for limit, name in CONTROLLERS.items() if name not in handed)
    else:
        ignored = tuple(limit for limit, key in LIMITS.items() if not info.get(key))
    return About(
        kind=kind,
        version=str(version.get("Version")),
        architecture=str(version.get("Arch")),
        cpus=int(info.get("NCPU") or 1),
        is_rootless=is_rootless,
        remaps_users=is_rootless or "name=userns" in security,
        is_desktop=str(info.get("OperatingSystem")).startswith(DESKTOP_SYSTEMS)
        or machine.startswith(DESKTOP_MACHINES)
        or (endpoint.scheme == "unix" and sys.platform == "darwin"),
        is_remote=endpoint.scheme != "unix",
        has_selinux="name=selinux" in security,
        is_snap=str(info.get("DockerRootDir")).startswith("/var/snap/"),
        runtimes=tuple(sorted(info.get("Runtimes") or ())),
        default_runtime=str(info.get("DefaultRuntime") or ""),
        ignored_limits=ignored,
        id=hashlib.sha256(identity.encode()).hexdigest()[:12],
        address=str(endpoint),
    )
