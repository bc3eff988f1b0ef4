"""The two ways in which an image is made: by a script that installs, and by a Dockerfile."""

import io
import json
import re
import tarfile
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from egress.backends.docker.engine import DockerEngine, bind, explained
from egress.backends.image_names import recipe
from egress.errors import EgressError

Progress = Callable[[str], None]
SETTINGS = "/run/egress-build"


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def install(
    engine: DockerEngine, base: str, tag: str, script: str, arguments: list[str], progress: Progress
) -> None:
    """Runs a script of compose/ on `base`, and keeps the result.

    Not a Dockerfile step: the host's settings may hold passwords, and only a mount keeps them out
    of every layer and of the image's history on an engine without BuildKit.
    """
    # Slow to import, and seldom needed.
    from egress.backends.docker.images.host_settings import write_settings

    with tempfile.TemporaryDirectory(prefix="egress-build-") as name:
        folder = Path(name)
        write_settings(folder)
        for part in ("build-settings.sh", script):
            (folder / part).write_bytes(recipe(part))
        container = engine.create(
            None,
            image=base,
            Entrypoint=[""],
            Cmd=["sh", f"{SETTINGS}/{script}", *arguments],
            User="0",
            host={"Mounts": [bind(folder, SETTINGS)], "NetworkMode": "host"},
        )
        try:
            with explained(f"build {tag} (a --base-image needs sh)"):
                said = _run(engine, container, progress)
                if engine.api.wait(container, timeout=None)["StatusCode"]:
                    raise EgressError(
                        f"could not build {tag}:\n{said}\nCheck that pip and apt work on this "
                        "machine, or choose another base with `egress setup --base-image IMAGE`."
                    )
                repository, _, version = tag.partition(":")
                engine.api.commit(container, repository, version, changes='CMD ["sh"]')
        finally:
            engine.remove(container)


def _run(engine: DockerEngine, container: str, progress: Progress) -> str:
    """Gives the last lines that it printed."""
    said: deque[str] = deque(maxlen=12)
    with closing(engine.attach(container)) as streams:
        engine.api.start(container)
        for _, piece in streams:
            for line in piece.decode(errors="replace").splitlines():
                said.append(without_passwords(line))
                progress(said[-1])
    return "\n".join(said)


def build(
    engine: DockerEngine, base: str, tag: str, dockerfile: str, content: Mapping[str, bytes]
) -> None:
    """Builds a Dockerfile of compose/ on `base`, with no network."""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, data in {**content, "Dockerfile": recipe(dockerfile)}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    api, said = engine.api, ""
    options = {"t": tag, "buildargs": json.dumps({"BASE": base}), "networkmode": "none"}
    # Not the SDK's `build`, which asks Docker's credential helpers for every login first.
    with (
        explained(f"build {tag}"),
        api.post(
            f"{api.base_url}/v{api.api_version}/build",
            params=options | {"forcerm": "1"},
            data=context.getvalue(),
            headers={"Content-Type": "application/x-tar"},
            stream=True,
        ) as answer,
    ):
        for event in map(json.loads, filter(None, answer.iter_lines())):
            said = (said + event.get("stream", ""))[-1000:]
            if problem := event.get("error") or (not answer.ok and event.get("message")):
                raise EgressError(f"could not build {tag}: {problem}\n{said}")
