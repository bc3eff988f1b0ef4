"""Keeping real credentials out of what Compose hands to a service."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from egress.backends.docker.compose.settings import Settings
from egress.errors import EgressError
from egress.launch.prepare import Prepared
from egress.sandbox import real_values

FREE_TEXT = ("environment", "command", "entrypoint", "healthcheck", "labels", "content")
LARGEST_FILE = 2**20


def with_dummies(settings: Settings, prepared: Prepared) -> Settings:
    """Wherever `${TOKEN}`, an env_file or the file itself put a real credential, its dummy."""
    return settings | {key: _swap(settings[key], prepared) for key in FREE_TEXT if key in settings}


def check_files(files: Iterable[Path], sources: list[Path], prepared: Prepared) -> None:
    """`.:/app:ro` also shows `.env`, where Compose's users keep their keys."""
    for file in filter(Path.is_file, (*files, *sources)):
        shown = any(map(file.resolve().is_relative_to, sources))
        if not shown or file.stat().st_size > LARGEST_FILE or not os.access(file, os.R_OK):
            continue
        content = file.read_bytes()
        for name, secret in prepared.secrets.items():
            real = secret.reveal()
            if real == content.strip() or (real_values.is_distinctive(real) and real in content):
                raise EgressError(
                    f"{file} holds the real {name}, and a service would see that file. "
                    "Take it out of the file, or mount something narrower."
                )


def _swap(value: Any, prepared: Prepared, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _swap(item, prepared, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_swap(item, prepared) for item in value]
    if isinstance(value, str):
        return real_values.with_dummies(
            value, prepared.secrets, prepared.dummies, variable=name, spell=_escaped
        )
    return value


def _escaped(text: str) -> str:
    return text.replace("$", "$$")
