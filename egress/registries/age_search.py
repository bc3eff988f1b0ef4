"""Which of a package's versions are too new, from the times of only a few.

A client takes the highest version that is left, of all or of one major or minor. Old lines get
patches long after new ones begin, so time does not rise with the version. But majors begin in their
order, as do a major's minors and a minor's patches, so each of those can be searched by halving.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, groupby

_ALWAYS_ASKED = 8
"""Of the highest versions, which may have come in any order."""
_SEARCHED = 3
"""So many majors, and minors of each, have their highest old version found."""
_NUMBERS = re.compile(r"\D*(\d*)\D?(\d*)")
_PATCHES = 2
_NEIGHBOURS = 3


class AgeSearch:
    """Each line's versions are highest first. `passes` goes by the times that are known by then.

    It gives None for a version of which the registry tells no time, and a neighbour is asked.
    """

    def __init__(self, lines: Iterable[list[str]], passes: Callable[[str], bool | None]) -> None:
        self._lines, self._passes = lines, passes
        self.too_new: set[str] = set()
        """As far as the questions have been taken."""

    def questions(self) -> Iterator[str]:
        """The versions whose times are needed, each before the next is taken."""
        for versions in self._lines:
            yield from versions[:_ALWAYS_ASKED]
            yield from self._within(versions, 0)

    def _within(self, versions: list[str], level: int) -> Iterator[str]:
        groups = [list(group) for _, group in groupby(versions, lambda each: _part(each, level))]
        low, high, middle = 0, len(groups), 0
        while low < high:
            began = yield from self._had_begun(groups[middle])
            for lower in groups[middle + 1 : high][:_NEIGHBOURS] if began is None else ():
                if (began := (yield from self._had_begun(lower))) is not None:
                    break
            began = high < len(groups) if began is None else began
            low, high = (low, middle) if began else (middle + 1, high)
            middle = (low + high) // 2
        self.too_new.update(chain(*groups[:low]))
        for group in groups[low : low + _SEARCHED] if level < _PATCHES else ():
            yield from self._within(group, level + 1)

    def _had_begun(self, group: list[str]) -> Generator[str, None, bool | None]:
        yield group[0]
        if highest := self._passes(group[0]):
            return True
        for version in group[: -_NEIGHBOURS - 1 : -1]:
            yield version
            if (lowest := self._passes(version)) is not None:
                return lowest
        return highest


def _part(version: str, level: int) -> str:
    numbers = _NUMBERS.match(version)
    return numbers[level + 1] if numbers and level < _PATCHES else version
