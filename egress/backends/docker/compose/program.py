"""Finding Compose, and having it read the user's project."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from egress.errors import EgressError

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
class Project:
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

    def read(self) -> Project:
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
        return Project(name, model, (*files, folder / ".env"))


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
