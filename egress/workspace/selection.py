"""Which of a run's changes `diff` shows and `apply` takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from os.path import lexists

from msgspec.structs import replace

from egress.errors import EgressError
from egress.workspace.changes import ENVIRONMENT, WHOLE, Change, Changes
from egress.workspace.ignored import ENVIRONMENT_MARKS
from egress.workspace.patterns import Patterns, from_top
from egress.workspace.tree import ancestors


@dataclass(frozen=True)
class Selection:
    """The flags `--only`, `--exclude` and, if `ignored` is false, `--no-ignored`."""

    only: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    ignored: bool = True

    def of(self, changes: Changes) -> Changes:
        return select(changes, self.only, self.exclude, ignored=self.ignored)

    def patterns(self, source: str) -> tuple[tuple[str, ...], Patterns, Patterns]:
        """`only` from the workspace's top, and then what is wanted and what is not."""
        for text in (*self.only, *self.exclude):
            if not text or ".." in text.split("/"):
                raise EgressError(
                    f"{text!r} is not a path in the workspace. "
                    "Give one from its top, such as src/**."
                )
        only, exclude = from_top(self.only, source), from_top(self.exclude, source)
        return only, Patterns(only), Patterns(exclude, names_anywhere=True)


def select(
    changes: Changes, only: Sequence[str] = (), exclude: Sequence[str] = (), *, ignored: bool = True
) -> Changes:
    """An ignored folder or a virtual environment that `only` names counts as any other folder."""
    only, wanted, unwanted = Selection(tuple(only), tuple(exclude)).patterns(changes.source)
    paths = [*(change.path for change in changes.changes), *(path for path, _ in changes.skipped)]
    for text in only:
        if not any(map(Patterns([text]).covers, paths)):
            raise EgressError(
                f"--only {text!r} matches none of the run's changes. Give a path from the top of "
                "the workspace, as `egress diff --stat` lists them."
            )

    def is_chosen(path: str) -> bool:
        return (not wanted or wanted.covers(path)) and not unwanted.covers(path)

    is_environment, is_named = _environments(changes), cache(wanted.names)
    chosen: dict[str, Change] = {}
    for change in changes.changes:
        folders = (change.path, *ancestors(change.path))
        environment = next(filter(is_environment, folders), None)
        if not is_chosen(change.path) or ((change.ignored or environment) and not ignored):
            continue
        if environment and not is_named(environment):
            change = replace(change, ignored=environment, warning=None, withheld=ENVIRONMENT)
        elif change.ignored and (environment or is_named(change.ignored)):
            change = replace(change, ignored=None)
        chosen[change.path] = change
    # A chosen file needs the new folders above it, and they are no more ignored than it is.
    taken = [change for change in chosen.values() if change.after and not change.withheld]
    needed = {up for change in taken for up in ancestors(change.path)}
    plain = {up for change in taken if not change.ignored for up in ancestors(change.path)}
    for change in changes.changes:
        if change.path in needed and not (change.before and change.before.kind == "folder"):
            chosen[change.path] = replace(change, ignored=None) if change.path in plain else change
    return replace(
        changes,
        changes=tuple(chosen[path] for path in sorted(chosen)),
        skipped=tuple(
            entry for entry in changes.skipped if entry[0] == WHOLE or is_chosen(entry[0])
        ),
    )


def _environments(changes: Changes) -> Callable[[str], bool]:
    """The user's, whenever it was made, and the workload's, whose paths are the sandbox's."""
    added = {change.path for change in changes.changes if change.after and not change.before}

    @cache
    def is_environment(folder: str) -> bool:
        marks = [f"{folder}/{mark}" for mark in ENVIRONMENT_MARKS]
        is_new = folder in added and not added.isdisjoint(marks)
        return is_new or any(lexists(f"{changes.source}/{mark}") for mark in marks)

    return is_environment
