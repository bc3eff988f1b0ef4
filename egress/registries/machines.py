"""The two places in which a package client's settings are looked for: the host, and an image."""

import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from egress.errors import EgressError
from egress.text_files import decode_text

_SECONDS = 30


class Unreadable(EgressError):
    """The parser's own message is left out: it quotes the line, which may hold a password."""

    def __init__(self, what: str) -> None:
        super().__init__(f"cannot read {what} to find the registry; mend it")


class ImageFiles(Protocol):
    @property
    def env(self) -> Mapping[str, str]: ...

    def read(self, path: str) -> dict[str, bytes]:
        """The file, or the files below a folder; {} if there is none."""


class Machine(ABC):
    env: Mapping[str, str]

    @abstractmethod
    def files(self, path: str) -> dict[str, bytes]:
        """The file, or the files in a folder; {} if there is none."""

    def run(self, *command: str) -> str:
        """What a client prints; nothing if it is missing or fails. An image runs nothing."""
        return ""

    def text(self, path: str) -> str:
        files = self.files(path).items()
        return "\n".join(decode_text(data, name, only_ascii_matters=True) for name, data in files)

    def toml(self, path: str) -> dict[str, Any]:
        import tomllib  # Every run loads this module, and few of them read TOML.

        try:
            return tomllib.loads(self.text(path))
        except tomllib.TOMLDecodeError:
            raise Unreadable(path) from None

    def search(self, paths: Iterable[str], pattern: re.Pattern[bytes]) -> str | None:
        """The first group that matches in a client's own code. Running it would be much slower."""
        for path in paths:
            if match := pattern.search(b"\n".join(self.files(path).values())):
                return next(filter(None, match.groups())).decode()
        return None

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
