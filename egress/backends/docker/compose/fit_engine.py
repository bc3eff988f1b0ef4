"""The engines that Compose can use. It mounts our files, so it needs our folders and user ids."""

from collections.abc import Sequence

from egress.backends.docker.about import About
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.shared_folders import check_visible, is_shared
from egress.errors import EgressError
from egress.policy.model import Mount


def check_kind(about: About, *, seems_local: bool) -> None:
    """By what it says of itself, so before any image is built there."""
    unfit = {
        "is Podman": about.kind == "Podman",
        "is on another machine, or in a virtual one": not seems_local,
        "gives its containers other user ids": about.remaps_users,
        "keeps its containers from your files by SELinux": about.has_selinux,
    }
    for why, holds in unfit.items():
        if holds:
            raise _unfit(about, why)


def check_folders(own: OwnContainers, mounts: Sequence[Mount]) -> None:
    if not is_shared(own, own.run_lock.path):
        raise _unfit(own.engine.about, f"does not see {own.run_lock.path.parent}")
    check_visible(own, mounts)


def _unfit(about: About, why: str) -> EgressError:
    return EgressError(
        "Compose needs a Docker engine that sees your folders with your user ids, and the one at "
        f"{about.address} {why}. Use `egress run` there, or point DOCKER_HOST at a local Docker."
    )
