"""Globs for paths in a workspace. `*`, `?` and `[…]` stay within a name, and `**` spans folders."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

_ANY_FOLDERS = "**"


class Patterns:
    """A pattern that matches a folder covers all that is in it.

    One with a wildcard and no slash matches at any depth. So does a plain name if `names_anywhere`,
    which is for patterns that take files away: too many is then the safer mistake.
    """

    def __init__(self, texts: Iterable[str], *, names_anywhere: bool = False) -> None:
        self._patterns = [_parse(text, names_anywhere) for text in texts]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def covers(self, path: str) -> bool:
        return any(len(each) in _positions(each, path) for each in self._patterns)

    def names(self, folder: str) -> bool:
        """Whether a pattern spells out this folder's name, and so means it or something in it."""
        name = folder.rpartition("/")[2]
        return any(name in each and _positions(each, folder) for each in self._patterns)


def from_top(texts: Iterable[str], workspace: str | Path) -> tuple[str, ...]:
    """Absolute paths into the workspace become relative. Any other leading slash is its top."""
    return tuple(
        f"./{Path(text).relative_to(workspace)}" if Path(text).is_relative_to(workspace) else text
        for text in texts
    )


def _parse(text: str, names_anywhere: bool) -> list[str]:
    names = [name for name in text.split("/") if name not in ("", ".")]
    is_bare = names == [text.rstrip("/")]
    if is_bare and (names_anywhere or not set(text).isdisjoint("*?[")):
        return [_ANY_FOLDERS, *names]
    return names


def _positions(pattern: list[str], path: str) -> set[int]:
    """How much of the pattern the path can have used up. Its length means all of it."""
    reached = _past_wildcards(pattern, {0})
    for name in path.split("/"):
        following = set()
        for at in reached:
            if at == len(pattern) or pattern[at] == _ANY_FOLDERS:
                following.add(at)
            elif name == pattern[at] or fnmatchcase(name, pattern[at]):
                following.add(at + 1)
        reached = _past_wildcards(pattern, following)
    return reached


def _past_wildcards(pattern: list[str], reached: set[int]) -> set[int]:
    for at, name in enumerate(pattern):
        if at in reached and name == _ANY_FOLDERS:
            reached.add(at + 1)
    return reached
