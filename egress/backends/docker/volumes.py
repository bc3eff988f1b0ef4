"""Making, listing, mounting and removing the engine's volumes."""

from contextlib import suppress
from typing import Any

from docker.errors import NotFound

from egress.backends.docker.engine import DockerEngine, explained


def create_volume(engine: DockerEngine, name: str, labels: dict[str, str]) -> None:
    """Not by mounting it, as Podman would then leave out the labels."""
    with explained(f"create the volume {name}"):
        engine.api.create_volume(name, labels=labels)


def engine_volumes(engine: DockerEngine, label: str) -> list[dict[str, Any]]:
    with explained("list the volumes"):
        return list(engine.api.volumes(filters={"label": label})["Volumes"] or ())


def remove_volume(engine: DockerEngine, name: str) -> None:
    with explained(f"remove the volume {name}"), suppress(NotFound):
        engine.api.remove_volume(name)


def volume_mount(name: str, target: str, *, writable: bool = False) -> dict[str, Any]:
    """An entry of a container's Mounts. What the image has at `target` stays out of the volume."""
    return {
        "Type": "volume",
        "Source": name,
        "Target": target,
        "ReadOnly": not writable,
        "VolumeOptions": {"NoCopy": True},
    }
