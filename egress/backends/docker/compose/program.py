"""Finding Compose, having it read or take down the user's project, and finding that one's runs."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from egress.backends.docker import cleanup
from egress.backends.docker.engine import DockerEngine, explained
from egress.errors import EgressError
from egress.sandbox.run_lock import RUN_LABEL, is_held

COMPOSE_LABEL = "egress.compose"
TRIPWIRE_LABEL = "egress.tripwire"
PROJECT_LABEL = "com.docker.compose.project"
PAUSE = 0.05
SEAL_SECONDS = 120
"""How long `down` waits for a run to end once its services are gone."""
FILE_NAMES = tuple(
    f"{stem}{part}.{suffix}"
    for stem in ("compose", "docker-compose")
    for part in ("", ".override")
    for suffix in ("yaml", "yml")
)


class _Loader(yaml.SafeLoader):
    """Compose writes a lone `=`, as in `test a = b`, unquoted. To YAML 1.1 that is no text."""


_Loader.add_constructor("tag:yaml.org,2002:value", lambda *_: "=")


@dataclass(frozen=True)
class ComposeProject:
    name: str
    model: dict[str, Any]
    """As `docker compose config` prints it: files merged, variables filled in, `$` doubled."""
    inputs: tuple[Path, ...]
    """The files that Compose reads for it, or would if they existed."""


class Compose:
    def __init__(self, files: Sequence[Path], name: str | None) -> None:
        self.program = _find_program()
        self._files, self._name = files, name

    def command(self, *words: str) -> list[str]:
        flags = [f"--file={file}" for file in self._files]
        flags += [f"--project-name={self._name}"] if self._name else []
        return [*self.program, *flags, *words]

    def read(self) -> ComposeProject:
        done = subprocess.run(
            self.command("config"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        if done.returncode:
            raise EgressError("Compose could not read the project. Mend what it says above.")
        model = yaml.load(done.stdout, _Loader)
        if not isinstance(model, dict) or not model.get("services"):
            raise EgressError("the Compose project has no service to start.")
        listed = os.environ.get("COMPOSE_FILE", "").split(os.pathsep)
        files = [Path(file).absolute() for file in self._files or filter(None, listed)]
        folder = files[0].parent if files else _project_folder()
        # Compose 1 does not say what it would call the project.
        name = self._name or model.get("name") or os.environ.get("COMPOSE_PROJECT_NAME")
        name = re.sub(r"[^-_a-z0-9]", "", (name or folder.name).lower())
        files = files or [folder / file for file in FILE_NAMES]
        return ComposeProject(name, model, (*files, folder / ".env"))

    def take_down(self, *, volumes: bool) -> list[str]:
        """Waits for the logs' seals, and gives the ids of the runs that the project belonged to."""
        with closing(DockerEngine()) as engine:
            runs = runs_of(engine, self.read().name)
            command = self.command("down", "--remove-orphans", *(["--volumes"] if volumes else []))
            if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
                raise EgressError(
                    "Compose could not take the project down. See what it says above."
                )
            deadline = time.monotonic() + SEAL_SECONDS
            while held := [run for run, path in runs.items() if is_held(path)]:
                if time.monotonic() > deadline:
                    raise EgressError(f"the services are gone, but run {held[0]} has not ended.")
                time.sleep(PAUSE)
            cleanup.remove_dead_runs(engine)
        return list(runs)


def runs_of(engine: DockerEngine, project: str) -> dict[str, Path]:
    """The runs that the project's containers belong to, with their run locks."""
    with explained("list the services"):
        found = engine.api.containers(all=True, filters={"label": f"{PROJECT_LABEL}={project}"})
    # `docker commit` hands labels on to the user's own containers, but not the way in.
    return {
        each["Labels"][RUN_LABEL]: Path(each["Labels"][COMPOSE_LABEL])
        for each in found
        if each["HostConfig"]["NetworkMode"] == f"container:{each['Labels'].get(TRIPWIRE_LABEL)}"
    }


def _project_folder() -> Path:
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((f for f in folders if any((f / n).exists() for n in FILE_NAMES)), folders[0])


def _find_program() -> list[str]:
    plugin = ["docker", "compose"]
    asking = [*plugin, "version"]
    if shutil.which("docker") and not subprocess.run(asking, capture_output=True).returncode:
        return plugin
    if program := shutil.which("docker-compose"):
        return [program]
    raise EgressError(
        "neither `docker compose` nor `docker-compose` is installed. Install Docker Compose."
    )
