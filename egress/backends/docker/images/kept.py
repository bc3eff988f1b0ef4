"""The images in which named sandboxes keep their containers' files between starts.

A start's container has a label that says which tag it is to become. So whoever removes it can keep
its files first, knowing nothing else of the sandbox, and can begin again after a kill at any step.
"""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from docker.errors import APIError, NotFound

from egress.backends.docker.engine import DockerEngine, explained, tags_of
from egress.backends.docker.images.commit import commit, flatten, settings_without_run
from egress.backends.docker.turns import turn
from egress.errors import EgressError
from egress.sandbox.run_lock import LABEL, ROLE_LABEL

REPOSITORY = "egress-sandbox"
"""Its tags are KEY-NUMBER: one key for each sandbox, and a higher number at each start."""
KEEP_AS = "egress.keep-as"
FLATTEN = "egress.flatten"
"""These two are labels of a container. Without the second, its files become one more layer."""
STOP_SECONDS = 120


class NotKept(EgressError):
    """A container's files could not be made an image, so the container is still there."""


def tag_of(key: str, number: int) -> str:
    return f"{REPOSITORY}:{key}-{number}"


def turn_of(key: str) -> AbstractContextManager[None]:
    return turn(f"{REPOSITORY}-{key}")


def key_of(container: Mapping[str, Any]) -> str:
    """For an entry of the engine's list. Empty if its files are not to be kept."""
    match = re.fullmatch(rf"{REPOSITORY}:([\w.-]+)-\d+", container["Labels"].get(KEEP_AS, ""))
    return match[1] if match else ""


def containers_of(engine: DockerEngine, key: str) -> list[dict[str, Any]]:
    with explained("look for the sandbox's container"):
        return [each for each in engine.created(KEEP_AS) if key_of(each) == key]


def latest_number(engine: DockerEngine, key: str) -> int:
    """0 if it has no image."""
    return max((int(end) for end in _tags(engine, key).values() if end.isdecimal()), default=0)


def stop(engine: DockerEngine, container: str) -> None:
    """Returns once it can write no more."""
    with explained("stop the workload"), suppress(NotFound):
        with suppress(APIError):  # It has ended already.
            engine.api.kill(container)
        engine.api.wait(container, timeout=STOP_SECONDS)


def keep_and_remove(engine: DockerEngine, container: Mapping[str, Any]) -> None:
    key, tag = key_of(container), container["Labels"][KEEP_AS]
    with turn_of(key):
        stop(engine, container["Id"])
        if latest_number(engine, key) < int(tag.rpartition("-")[2]):
            try:
                _make_image(engine, container["Id"], tag)
            except EgressError as error:
                raise NotKept(
                    f"{error}. The sandbox's files are safe in the stopped container "
                    f"{container['Names'][0].lstrip('/')}. Mend the cause, such as a full disk, "
                    "then run `egress clean`."
                ) from None
        engine.remove(container["Id"])
        with suppress(EgressError):  # They are only in the way, and the next stop tries again.
            remove_images(engine, key, but=tag_of(key, latest_number(engine, key)))


def remove_images(engine: DockerEngine, key: str, but: str = "") -> None:
    """The layers that a remaining image is made of stay."""
    for tag in _tags(engine, key).keys() - {but}:
        with explained(f"remove the image {tag}"), suppress(NotFound):
            engine.api.remove_image(tag, force=True)


def remove_untagged(engine: DockerEngine, key: str) -> None:
    """The engine finishes a killed process's commit, so a tag can be made twice.

    They are known by their comment, which unlike a label no image of the user's inherits.
    """
    with explained("remove the sandbox's images"):
        for image in engine.api.images(filters={"dangling": True, "label": KEEP_AS}):
            comment = (engine.image(image["Id"]) or {}).get("Comment") or ""
            if comment.startswith(f"{REPOSITORY}:{key}-"):
                with suppress(APIError):  # A container of the user's needs it.
                    engine.api.remove_image(image["Id"])


def _make_image(engine: DockerEngine, container: str, tag: str) -> None:
    with explained("look at the sandbox's container"):
        try:
            found = engine.api.inspect_container(container)
        except NotFound:
            return  # Another user's clean-up was first.
    if found["State"]["Status"] == "created":
        return  # It never ran, and may have only half of its system files.
    labels, image = found["Config"]["Labels"], engine.image(found["Image"])
    # After `docker rmi --force` of its image, only the container's own settings are left.
    before = (image["Config"] or {}) if image else _guessed(found["Config"])
    settings = settings_without_run(before, found["Config"], {KEEP_AS: "", FLATTEN: ""})
    if labels.get(FLATTEN) or not image:
        with suppress(EgressError):  # It needs room for a second copy, and a commit does not.
            own = {LABEL: labels[LABEL], ROLE_LABEL: "image"}
            flatten(engine, container, tag, settings, own)
            return
    commit(engine, container, tag, settings)


def _guessed(container: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "Env": [line for line in container["Env"] if line.startswith(("PATH=", "LANG="))],
        "Volumes": container.get("Volumes"),
    }


def _tags(engine: DockerEngine, key: str) -> dict[str, str]:
    """Each with what follows the key."""
    start = f"{REPOSITORY}:{key}-"
    with explained("look for the sandbox's image"):
        found = engine.api.images(filters={"reference": f"{start}*"})
    tags = (tag for image in found for tag in tags_of(image))
    return {tag: tag.removeprefix(start) for tag in tags if tag.startswith(start)}
