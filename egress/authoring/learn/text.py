"""A learned policy as a file that can be committed: what it includes is named, paths are short."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from egress.policy.inline_yaml import flow
from egress.policy.model import Policy
from egress.policyfile.dump import dump_policy
from egress.review.text import safe, shorten

Keys = dict[str, Any]

# A * is any name. Where a key takes other values too, a path is the one that starts with `file:`.
_PATHS = (
    ("include",),
    ("credentials", "*", "from"),
    ("credentials", "*", "folder"),
    ("leaks", "protect"),
    ("registries", "*", "lockfile"),
    ("registries", "*", "advisories"),
    ("upstream", "ca"),
    ("addons",),
    ("sandbox", "workspace"),
    ("sandbox", "mounts"),
)
_NAMED_BLOCKS = ("credentials", "registries")


def keys_of(policy: Policy) -> Keys:
    keys: Keys = yaml.load(dump_policy(policy), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return keys


def beyond(keys: Keys, given: Keys) -> Keys:
    """What a file must say to have `keys`, if it includes `given`: lists join, mappings merge."""
    left: Keys = {}
    for key, value in keys.items():
        if key not in given:
            left[key] = value
        elif isinstance(value, dict) and isinstance(given[key], dict) and key != "proxy":
            if inner := beyond(value, given[key]):
                left[key] = inner
        elif isinstance(value, list) and isinstance(given[key], list):
            had = set(map(flow, given[key]))
            if items := [item for item in value if flow(item) not in had]:
                left[key] = items
        elif value != given[key]:
            left[key] = value
    return left


def with_short_paths(keys: Keys, folder: Path) -> Keys:
    """`folder` is where the file will be."""
    for where in _PATHS:
        keys = _shortened(keys, where, folder)
    for entry in keys.get("credentials", {}).values():
        if entry.get("folder") == ".":
            del entry["folder"]
    return keys


def _shortened(value: Any, where: tuple[str, ...], folder: Path) -> Any:
    if isinstance(value, list):
        return [_shortened(item, where, folder) for item in value]
    if isinstance(value, dict) and where:
        return {
            key: _shortened(item, where[1:], folder) if where[0] in (key, "*") else item
            for key, item in value.items()
        }
    if isinstance(value, str) and not where:
        if value.startswith("file:/"):
            return "file:" + _short(value.removeprefix("file:"), folder)
        if value.startswith("/"):
            # A mount's target follows its source.
            source, colon, target = value.rpartition(":/")
            return _short(source, folder) + colon + target if colon else _short(value, folder)
    return value


def _short(path: str, folder: Path) -> str:
    shared, home = Path(os.path.commonpath([path, folder])), Path.home()
    if shared != folder and home.is_relative_to(shared) and Path(path).is_relative_to(home):
        return str("~" / Path(path).relative_to(home))
    # What lies side by side in / or in /tmp is not moved together.
    if shared != folder and (shared == shared.parent or shared.stat().st_mode & stat.S_ISVTX):
        return path
    relative = os.path.relpath(path, folder)
    return relative if relative == "." or relative.split("/")[0] == ".." else f"./{relative}"


def comment(words: str) -> str:
    """One line, whatever the workload put into the words."""
    return f"# {shorten(safe(words), 300)}"


def block(key: str, value: Any) -> Iterator[str]:
    """As people write it: the top levels as blocks, and each rule on a line."""
    return _lines(key, value, 2 if key in _NAMED_BLOCKS else 1)


def _lines(key: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and value and depth:
        yield f"{flow(key)}:"
        yield from (f"  {line}" for item in value.items() for line in _lines(*item, depth - 1))
    elif isinstance(value, list) and value and (depth or len(flow(value)) > 80):
        yield f"{flow(key)}:"
        yield from (f"  - {flow(item)}" for item in value)
    else:
        yield f"{flow(key)}: {flow(value)}"
