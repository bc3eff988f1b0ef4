"""What `egress clean --images` removes besides other versions' images."""

from contextlib import suppress

from docker.errors import APIError

from egress.backends.docker.engine import DockerEngine, explained, tags_of
from egress.backends.docker.files import memos
from egress.backends.docker.images import kept
from egress.backends.docker.images.catalog import SETUP_REPOSITORY
from egress.backends.docker.turns import Taken, give_up, turn
from egress.errors import EgressError
from egress.sandbox.named import NamedSandbox


def remove_setup_images(engine: DockerEngine) -> list[str]:
    """Those on which no container and no named sandbox is built. A run can make them again."""
    removed = []
    with explained("remove set-up images"):
        users = {each["ImageID"] for each in engine.api.containers(all=True)}
        users |= {each["Id"] for each in engine.api.images(kept.REPOSITORY)}
        for sandbox in NamedSandbox.all():
            with suppress(EgressError):  # Its record is damaged, which its next start says.
                users |= set(filter(None, [sandbox.remembered().image]))
        needed = [_layers(engine, image) for image in users]
        for image in engine.api.images(SETUP_REPOSITORY):
            own = _layers(engine, image["Id"])
            if any(layers[: len(own)] == own for layers in needed):
                continue
            for tag in tags_of(image):
                if tag.startswith(f"{SETUP_REPOSITORY}:"):
                    with suppress(APIError, Taken), turn(tag.partition(".")[0], give_up):
                        engine.api.remove_image(tag)
                        removed.append(tag)
    return removed


def remove_memos(engine: DockerEngine) -> None:
    """What was noted of images that are gone."""
    with explained("list the images"):
        present = {str(image).partition(":")[2] for image in engine.api.images(quiet=True)}
    for image, memo in memos():
        if image not in present:
            with suppress(OSError):
                memo.unlink()


def _layers(engine: DockerEngine, image: str) -> list[str]:
    return list((engine.image(image) or {}).get("RootFS", {}).get("Layers") or ())
