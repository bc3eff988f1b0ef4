"""What an image that Egress made of a container says about itself."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

SETUP_RUNS = "egress.setup.runs"
SETUP_STEPS = "egress.setup.steps"
ORIGINAL = "egress.original"
"""The id of the image that it comes from, before any sandbox wrote in it."""
AT_HOME = "egress.at-home"
"""It comes from the default image. The value is its WORKDIR, so that setting another ends that."""

Config = Mapping[str, Any]


def setup_runs(config: Config) -> tuple[str, ...]:
    return tuple(re.findall(r"\b[0-9a-f]{12}\b", _label(config, SETUP_RUNS)))


def steps_not_run(config: Config, steps: Iterable[str]) -> list[str]:
    done = _label(config, SETUP_STEPS).split()
    return [step for step in steps if _digest(step) not in done]


def after_setup(config: Config, run: str, steps: Iterable[str]) -> dict[str, str]:
    done = dict.fromkeys([*_label(config, SETUP_STEPS).split(), *map(_digest, steps)])
    return {SETUP_RUNS: " ".join([*setup_runs(config), run]), SETUP_STEPS: " ".join(done)}


def original(config: Config) -> str:
    return _label(config, ORIGINAL)


def made_from(config: Config, image: str) -> dict[str, str]:
    return {ORIGINAL: original(config) or image}


def starts_at_home(config: Config) -> bool:
    return _label(config, AT_HOME) == at_home(config)[AT_HOME]


def at_home(config: Config) -> dict[str, str]:
    return {AT_HOME: config.get("WorkingDir") or "/"}


def _label(config: Config, name: str) -> str:
    return str((config.get("Labels") or {}).get(name) or "")


def _digest(step: str) -> str:
    return hashlib.sha256(step.encode(errors="surrogateescape")).hexdigest()[:16]
