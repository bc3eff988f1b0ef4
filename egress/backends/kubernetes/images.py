"""Which images a run's pods ask for, and which of them a node may pull."""

import os
from typing import NamedTuple

from egress.backends.image_names import REGISTRY_VARIABLE, chosen_registry, pushed_names
from egress.errors import EgressError


class PodImages(NamedTuple):
    gateway: str
    workload: str
    registry: str | None = None
    """The one that has ours."""
    pulls_others: bool = True

    def may_be_pulled(self, image: str) -> bool:
        return self.pulls_others or bool(self.registry and image.startswith(f"{self.registry}/"))


def pod_images(workload: str | None) -> PodImages:
    """Under EGRESS_NO_PULL, no registry is asked but the one that the user has named."""
    registry, pulls_others = chosen_registry(), not os.environ.get("EGRESS_NO_PULL")
    if pulls_others and not registry:
        # A bare name would be pulled from Docker Hub, and whatever came would get the credentials.
        raise EgressError(
            "the cluster's nodes need a registry to pull Egress's images from. Run `egress setup "
            f"--push REGISTRY`, or name one that has them in {REGISTRY_VARIABLE}. If the nodes "
            "have them loaded, set EGRESS_NO_PULL=1."
        )
    ours = pushed_names(registry)
    return PodImages(ours.gateway, workload or ours.workload, registry, pulls_others)
