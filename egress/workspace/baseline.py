"""The copy as it was before the workload started. Kept only until the changes are collected."""

import json
import os

import msgspec
from msgspec import Struct

from egress.errors import EgressError
from egress.workspace.changes import State, Store

Stamp = tuple[int, int, int]
HOST_ONLY = "/not-in-the-sandbox"
"""In the copy, this comes before the target of a virtual environment's link into root's home."""


class IgnoreRules(Struct):
    """What git ignores in one work tree."""

    above: str
    """The way from the repository's top down to the workspace, if that is only a part of it."""
    excludes: str
    """The user's global rules, then those of `info/exclude`."""
    files: dict[str, str]
    """The text of each `.gitignore`, by its path from the repository's top."""


class Baseline(Struct, kw_only=True):
    source: str
    disk: int
    states: dict[str, State] = {}
    stamps: dict[str, Stamp] = {}
    """A file that still has its stamp is unchanged, and need not be read."""
    left_out: list[str] = []
    guarded: dict[str, str] = {}
    """Folded paths that the host obeys later, each with the reason."""
    tips: dict[str, list[str]] = {}
    """For each git directory, the objects that its refs pointed to."""
    tracked: list[str] = []
    ignore_rules: dict[str, IgnoreRules] = {}
    """For each work tree, by its path and a slash. The workspace's own is under the empty one."""
    skips_ignored: bool = False
    keep: tuple[str, ...] = ()


def stamp(info: os.stat_result) -> Stamp:
    # The workload can set the time of modification, but not that of the last change.
    return info.st_ino, info.st_size, info.st_ctime_ns


def read_baseline(store: Store) -> Baseline:
    try:
        return msgspec.convert(json.loads(store.baseline.read_bytes()), Baseline)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise EgressError(
            f"Cannot tell what the run changed: {store.baseline} is unreadable ({error}). "
            f"The files as the workload left them are in {store.copy}."
        ) from None
