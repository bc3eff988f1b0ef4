"""The two ways in which an image is made: by a script that installs, and by a Dockerfile."""

import io
import json
import re
import shlex
import tarfile
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.weaker import check_private
from egress.backends.image_names import recipe
from egress.errors import EgressError

Progress = Callable[[str], None]
SETTINGS = "/run/egress-build"
PODMAN_LIMITS = ("nofile=1024:1024", "nproc=1024:1024")
"""Else a build asks for a million of each, which a Podman inside a container is refused."""


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def install(
    engine: DockerEngine, base: str, tag: str, script: str, arguments: list[str], progress: Progress
) -> None:
    """Runs a script of compose/ on `base`, and keeps the result.

    Not a Dockerfile step: the host's settings may hold passwords. They go by the container's input
    into a folder in memory, and so are in no layer, no history and no file of the engine's.
    """
    # Slow to import, and seldom needed.
    from egress.backends.docker.images.host_settings import host_settings

    settings = host_settings()
    if settings.has_logins:
        check_private(engine, "your logins for pip's index, apt's mirror or a proxy")
    files = settings.files | {part: recipe(part) for part in ("build-settings.sh", script)}
    container = engine.create(
        None,
        image=base,
        Entrypoint=[""],
        Cmd=["sh", "-s", "--", *arguments],
        User="0",
        OpenStdin=True,
        StdinOnce=True,
        host={"Tmpfs": {SETTINGS: "mode=0700"}, "NetworkMode": "host"},
    )
    try:
        with explained(f"build {tag} (a --base-image needs sh)"):
            said = _run(engine, container, _writing_and_running(files, script), progress)
            if engine.api.wait(container, timeout=None)["StatusCode"]:
                advice = _advice(engine, settings.on_loopback)
                raise EgressError(f"could not build {tag}:\n{said}\n{advice}")
            repository, _, version = tag.partition(":")
            engine.api.commit(container, repository, version, changes='CMD ["sh"]')
    finally:
        engine.remove(container)


def _writing_and_running(files: Mapping[str, bytes], script: str) -> bytes:
    """A program for sh, as a base may have nothing else. In braces, so that no half of it runs."""
    texts = {name: data.replace(b"\0", b"").decode("latin-1") for name, data in files.items()}
    steps = [f"printf %s {shlex.quote(text)} >{SETTINGS}/{name}" for name, text in texts.items()]
    steps.append(f'exec sh {SETTINGS}/{script} "$@" </dev/null')
    return "\n".join(["{ set -e", *steps, "}\n"]).encode("latin-1")


def _advice(engine: DockerEngine, on_loopback: list[str]) -> str:
    if on_loopback and (not engine.seems_local or engine.about.is_rootless):
        return (
            f"Your settings for pip, apt or a proxy name {', '.join(on_loopback)}. That is this "
            f"machine's loopback, and the build runs on the engine at {engine.endpoint}, which has "
            "its own. Name an address that the engine reaches, or build on another engine and "
            "move the images with `docker save` and `docker load`."
        )
    return (
        f"Check that pip and apt work on {'this' if engine.seems_local else "the engine's"} "
        "machine, or choose another base with `egress setup --base-image IMAGE`."
    )


def _run(engine: DockerEngine, container: str, program: bytes, progress: Progress) -> str:
    """Gives the last lines that it printed."""
    said: deque[str] = deque(maxlen=12)
    with closing(engine.attach(container)) as streams:
        engine.api.start(container)
        with suppress(OSError):  # It has ended, and its output says why.
            streams.write(program)
        streams.end_input()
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
    if engine.is_podman and not engine.about.is_rootless:
        options["ulimits"] = json.dumps(PODMAN_LIMITS)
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
