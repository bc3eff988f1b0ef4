"""A workspace's changes, as the API gives them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from egress.errors import EgressError
from egress.review.text import safe
from egress.workspace import changes as stored

MOST_NAMED = 5


@dataclass(frozen=True)
class Change:
    """One path, from the top of the workspace. Its name is the workload's text."""

    path: str
    action: Literal["added", "modified", "deleted"]
    kind: Literal["file", "folder", "link", "special"]
    ignored: bool = False
    """Whether git ignores it."""
    warning: str | None = None
    """Why it could run on this machine later."""
    withheld: str | None = None
    """Why `apply` leaves it out."""


@dataclass(frozen=True)
class Diff:
    """What a sandbox has changed and `apply` has not yet taken, at one moment."""

    changes: tuple[Change, ...]
    text: str = field(repr=False)
    """What `egress diff` prints. Control characters are spelled out."""
    skipped: Mapping[str, str]
    """Each path that cannot be brought back, and why."""
    fetch_commands: tuple[str, ...]
    """For each repository with new commits, the shell command that fetches them."""
    _home: Path = field(repr=False, compare=False)
    _only: tuple[str, ...] = field(repr=False, compare=False)
    _stored: stored.Changes = field(repr=False, compare=False)


@dataclass(frozen=True)
class Applied:
    """What `apply` wrote in the user's folder."""

    changes: tuple[Change, ...]
    left_out: tuple[str, ...]
    """The paths of edits that could not be taken. The `Diff` says why."""


@dataclass(frozen=True)
class Synced:
    """What `sync` brought into the sandbox."""

    changes: tuple[Change, ...]
    commits: int
    merged: tuple[str, ...]
    beside: Mapping[str, str]
    """Each path that could not be merged, and where in the sandbox the user's version is."""
    kept: tuple[str, ...]
    """What one side deleted and the other changed. The sandbox has the changed one."""


class Conflict(EgressError):
    """Both sides changed a path, and both are as they were. `paths` has each one's reason."""

    def __init__(self, message: str, paths: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.paths: Mapping[str, str] = dict(paths or {})


def conflict(found: Iterable[tuple[str, str]], outcome: str, fix: str) -> Conflict:
    paths = dict(found)
    named = [f"{safe(path)}: {safe(why)}" for path, why in list(paths.items())[:MOST_NAMED]]
    more = f"; and {len(paths) - MOST_NAMED:,} more" * (len(paths) > MOST_NAMED)
    return Conflict(f"{outcome} ({'; '.join(named)}{more}). {fix}", paths)


def public(changes: Iterable[stored.Change]) -> tuple[Change, ...]:
    return tuple(
        Change(
            each.path,
            "added" if not each.before else "modified" if each.after else "deleted",
            state.kind,
            each.ignored is not None,
            each.warning,
            each.withheld,
        )
        for each in changes
        if (state := each.after or each.before)
    )
