"""Making an image of a stopped container's files, with none of the settings of its run."""

import tarfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from egress.backends.docker.engine import NAME_LABEL, DockerEngine, explained
from egress.errors import EgressError
from egress.sandbox.run_lock import HOLDER_LABEL, LABEL, ROLE_LABEL, RUN_LABEL

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NO_USER = "0"
"""Stands for an image's having no user, which a commit cannot say."""
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


def settings_without_run(
    image: Mapping[str, Any], container: Mapping[str, Any], labels: Mapping[str, str]
) -> dict[str, Any]:
    """The `Config` of `image`, said so that the engine fills in nothing from `container`'s.

    It takes whatever is empty or missing from the container. A variable with no `=` is unset.
    """
    own = image.get("Env") or []
    names = {line.partition("=")[0] for line in container.get("Env") or ()}
    added = sorted(names - {line.partition("=")[0] for line in own})
    of_the_run = dict.fromkeys((LABEL, HOLDER_LABEL, RUN_LABEL, ROLE_LABEL, NAME_LABEL), "")
    return {
        **image,
        "Env": [*own, *(f"PATH={DEFAULT_PATH}" if name == "PATH" else name for name in added)],
        "User": image.get("User") or NO_USER,
        "WorkingDir": image.get("WorkingDir") or "/",
        "Entrypoint": image.get("Entrypoint") or ([] if image.get("Cmd") else [""]),
        "Labels": {**(container.get("Labels") or {}), **of_the_run, **labels},
    }


def commit(engine: DockerEngine, container: str, tag: str, settings: Mapping[str, Any]) -> None:
    """As one more layer. The tag appears only when the image is whole."""
    repository, _, version = tag.partition(":")
    with explained(f"make the image {tag}"):
        query = {"container": container, "repo": repository, "tag": version, "comment": tag}
        engine.ask("POST", "commit", params=query, json=settings)


def flatten(
    engine: DockerEngine, container: str, tag: str, settings: Mapping[str, Any], own: dict[str, str]
) -> None:
    """As `commit`, but in a single layer, without the files that later layers had deleted.

    An import takes settings only as Dockerfile lines, which cannot say every value. So they are
    added by committing an unstarted container, which has the labels `own`.
    """
    draft = f"{tag}.draft"
    repository, _, version = draft.partition(":")
    with explained(f"make the image {tag}"):
        with engine.ask("GET", f"containers/{container}/export", stream=True) as files:
            query = {"fromSrc": "-", "repo": repository, "tag": version}
            archive = _whole(files.iter_content(2**20))
            said = engine.ask("POST", "images/create", params=query, data=archive).text
        if '"errorDetail"' in said:
            raise EgressError(f"Docker could not make the image {tag}: {said.strip()[-300:]}")
        try:
            unstarted = engine.create(
                None, image=draft, Cmd=["none"], Labels=own, host={"NetworkMode": "none"}
            )
            try:
                commit(engine, unstarted, tag, settings)
            finally:
                engine.remove(unstarted)
        finally:
            engine.api.remove_image(draft, force=True)


def _whole(archive: Iterable[bytes]) -> Iterator[bytes]:
    """An export that fails half-way just ends, and an import could take that for the whole."""
    tail = b""
    for piece in archive:
        tail = (tail + piece[-len(_END_OF_ARCHIVE) :])[-len(_END_OF_ARCHIVE) :]
        yield piece
    if tail != _END_OF_ARCHIVE:
        raise EgressError("Docker's export of the container was cut short.")
