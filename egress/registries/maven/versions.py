"""The order of Maven's versions, and ranges of them.

A version is a list of numbers and words. A dash, or a change between digits and letters, begins a
list inside it, which holds all the rest. Here the lists stand side by side.
"""

import operator
import re
from collections.abc import Callable
from functools import lru_cache, total_ordering
from itertools import zip_longest

from egress.registries.maven.paths import VERSION
from egress.registries.naming import Naming, Requirement

_WORDS = ("alpha", "beta", "milestone", "rc", "snapshot", "", "sp")
"""The empty one is a release. Any other word comes after these."""
_SAME = {"cr": "rc", "ga": "", "final": "", "release": ""}
_BEFORE_A_NUMBER = {"a": "alpha", "b": "beta", "m": "milestone"}
_TOKEN = re.compile(r"([.-]?)(\d+|[^\d.-]*)", re.ASCII)

_WORD, _LIST, _NUMBER = range(3)
"""Of two items of different kinds, the one whose kind is first here is the lower."""
_Item = tuple[int, int, str]
_RELEASE: _Item = (_WORD, _WORDS.index(""), "")
_ZERO: _Item = (_NUMBER, 0, "")
_INNER: _Item = (_LIST, 0, "")

_NAME = r"\*|[\w.*-]+:[\w.+*-]+"
_REQUIREMENT = re.compile(rf"({_NAME})(?:(?:[:@]|\s+|(?=[<>=\[(]))(.*))?", re.ASCII)
_INTERVAL = re.compile(r"([\[(])([^,\[\]()]*)(?:(,)([^,\[\]()]*))?([\])])(?:,|$)")
_COMPARISON = re.compile(r"(<=|>=|==?|<|>|)(.+)")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@total_ordering
class Version:
    def __init__(self, text: str) -> None:
        if not VERSION.fullmatch(text):
            raise ValueError(f"{text!r} is not a version")
        self.items = _items(text.lower())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Version) and self.items == other.items

    def __hash__(self) -> int:
        return hash(self.items)

    def __lt__(self, other: "Version") -> bool:
        for ours, theirs in zip_longest(self.items, other.items):
            ours, theirs = ours or _nothing_like(theirs), theirs or _nothing_like(ours)
            if ours != theirs:
                return bool(ours < theirs)
        return False


def _nothing_like(item: _Item) -> _Item:
    """What stands for a missing item, beside this one."""
    return {_WORD: _RELEASE, _LIST: _INNER, _NUMBER: _ZERO}[item[0]]


def _items(text: str) -> tuple[_Item, ...]:
    tokens = [each for each in _TOKEN.finditer(text) if each[0]]
    lists: list[list[_Item]] = [[]]
    for at, match in enumerate(tokens):
        mark, token = match.groups()
        runs_on = at + 1 < len(tokens) and not tokens[at + 1][1]
        is_word = bool(token) and not token.isdigit()
        # A word after a dot is as one after a dash, if it is last or a number is joined to it.
        if at and (mark != "." or (is_word and (runs_on or at + 1 == len(tokens)))):
            lists.append([])
        if is_word:
            word = _BEFORE_A_NUMBER.get(token, token) if runs_on else token
            word = _SAME.get(word, word)
            known = word in _WORDS
            lists[-1].append(
                (_WORD, _WORDS.index(word), "") if known else (_WORD, len(_WORDS), word)
            )
        else:
            lists[-1].append((_NUMBER, int(token or 0), ""))
    items: list[_Item] = []
    for each in reversed(lists):
        while each and each[-1] in (_ZERO, _RELEASE):
            each.pop()
        items = [*each, _INNER, *items] if items else each
    return tuple(items)


order: Callable[[str], Version] = lru_cache(maxsize=4096)(Version)


def is_prerelease(version: str) -> bool:
    items = order(version).items if VERSION.fullmatch(version) else ()
    return any(item < _RELEASE for item in items)


def parse_requirement(text: str) -> Requirement:
    match = _REQUIREMENT.fullmatch(text.strip())
    try:
        if not match:
            raise ValueError
        versions = "".join((match[2] or "*").split())
        return Requirement(text, match[1].lower(), None if versions == "*" else _range(versions))
    except ValueError:
        raise ValueError(
            f"{text!r} is not a group and an artifact with an optional range, such as "
            "'com.acme:gear', 'com.acme:gear:1.2', 'com.acme:gear:[1.2,2)' or 'com.acme:*'"
        ) from None


def _range(text: str) -> Callable[[str], bool]:
    """Maven's intervals, of which any may hold, or comparisons, of which all must."""
    choices = [text.split(",")]
    if text[0] in "[(":
        if _INTERVAL.sub("", text):
            raise ValueError
        choices = [_comparisons(*parts) for parts in _INTERVAL.findall(text)]
    tests = [list(map(_test, choice)) for choice in choices]
    return lambda version: any(all(test(order(version)) for test in each) for each in tests)


def _comparisons(opens: str, low: str, comma: str, high: str, closes: str) -> list[str]:
    if not comma:
        return [low]
    above = [">" + "=" * (opens == "[") + low] if low else []
    return above + (["<" + "=" * (closes == "]") + high] if high else [])


def _test(comparison: str) -> Callable[[Version], bool]:
    if not (match := _COMPARISON.fullmatch(comparison)) or match[2].endswith(("+", ".x")):
        raise ValueError
    test, bound = _TESTS.get(match[1], operator.eq), order(match[2])
    return lambda version: bool(test(version, bound))


# A repository may keep its files where case does not count.
NAMING = Naming(str.lower, str, parse_requirement, "{}:{}", order, is_prerelease)
