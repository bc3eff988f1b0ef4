"""The two places in which a package client's settings are looked for: the host, and an image."""

import os
import shutil
import subprocess
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from egress.errors import EgressError
from egress.registries.discovery import ImageFiles

_SECONDS = 30


def unreadable(what: str) -> EgressError:
    """The parser's own message is left out: it quotes the line, which may hold a password."""
    return EgressError(f"cannot read {what} to find the registry; mend it, or give the `url`")


class Machine(ABC):
    env: Mapping[str, str]

    @abstractmethod
    def files(self, path: str) -> dict[str, bytes]:
        """The file, or the files in a folder; {} if there is none."""

    def run(self, *command: str) -> str:
        """What a client prints; nothing if it is missing or fails. An image runs nothing."""
        return ""

    def text(self, path: str) -> str:
        return b"\n".join(self.files(path).values()).decode("utf-8-sig", errors="replace")

    def toml(self, path: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except tomllib.TOMLDecodeError:
            raise unreadable(path) from None

    @property
    def home(self) -> str:
        return self.env.get("HOME") or "/root"


class HostMachine(Machine):
    def __init__(self) -> None:
        self.env = {"HOME": os.path.expanduser("~"), **os.environ}  # noqa: PTH111

    def files(self, path: str) -> dict[str, bytes]:
        place = Path(path)
        try:
            paths = sorted(place.iterdir()) if place.is_dir() else [place]
            return {str(file): file.read_bytes() for file in paths if file.is_file()}
        except OSError:
            return {}

    def run(self, *command: str) -> str:
        if shutil.which(command[0]) is None:
            return ""
        try:
            # Not in the current folder: an earlier workload may have written settings there.
            done = subprocess.run(
                command,
                cwd="/",
                env={**self.env, "COLUMNS": "1000"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return ""
        return done.stdout.decode(errors="replace").strip()


class ImageMachine(Machine):
    def __init__(self, image: ImageFiles) -> None:
        self.env = image.env
        self._image = image

    def files(self, path: str) -> dict[str, bytes]:
        return self._image.read(path)
