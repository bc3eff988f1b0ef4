"""Semantic versions, and ranges of them as npm and Cargo write them.

A pre-release is in a range if it sorts inside it. The clients skip pre-releases when they choose,
but a `deny` entry must not.
"""

import operator
import re
from collections.abc import Callable
from contextlib import suppress

from egress.registries.naming import Requirement

VERSION = r"\d{1,20}\.\d{1,20}\.\d{1,20}(?:-[0-9A-Za-z.-]{1,100})?(?:\+[0-9A-Za-z.-]{1,100})?"

Key = tuple[tuple[int, ...], tuple[tuple[int, int, str], ...]]
Bound = tuple[Callable[[Key, Key], bool], Key]

_PARTIAL = re.compile(
    r"v?([\dxX*]+(?:\.[\dxX*]+){0,2})(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII
)
_COMPARATOR = re.compile(r"(>=|<=|>|<|==?|\^|~>?)?(.+)")
_RELEASE = ((2, 0, ""),)
"""Sorts after every pre-release, whose identifiers start with 0 (numbers) or 1 (words)."""


def parse_requirement(text: str, name: str, bare: str, examples: str) -> Requirement:
    """A name that the expression `name` matches, then perhaps a range."""
    if match := re.fullmatch(rf"({name})(?:(?:@|\s+|(?=[<>=^~]))(.*))?", text.strip(), re.ASCII):
        with suppress(ValueError):
            is_any = match[2] in (None, "*")
            return Requirement(text, match[1], None if is_any else parse_range(match[2], bare=bare))
    raise ValueError(f"{text!r} is not a package with an optional range, such as {examples}")


def parse_range(text: str, *, bare: str) -> Callable[[str], bool]:
    """`bare` is the operator that a version with none has: = for npm, ^ for Cargo."""
    choices = [_bounds_of_all(choice, bare) for choice in text.split("||")]

    def covers(version: str) -> bool:
        key = sort_key(version)
        if len(key[0]) < 3:
            raise ValueError(f"{version!r} is not a version")
        return any(all(test(key, bound) for test, bound in bounds) for bounds in choices)

    return covers


def without_build(version: str) -> str:
    return version.partition("+")[0]


def is_prerelease(version: str) -> bool:
    return "-" in without_build(version)


def order(version: str) -> Key:
    """Advisories leave out zeros at the end."""
    numbers, pre = sort_key(version)
    if not version.removeprefix("v").partition("-")[0].partition("+")[0].replace(".", "").isdigit():
        raise ValueError(f"{version!r} is not a version")
    return (*numbers, 0, 0)[:3], pre


def sort_key(text: str) -> Key:
    """The numbers up to the first wildcard, and the pre-release."""
    match = _PARTIAL.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a version")
    fixed = re.sub(r"(^|\.)[xX*](\.[xX*])*$", "", match[1])
    numbers = tuple(map(int, fixed.split("."))) if fixed else ()
    if match[2] is None:
        return numbers, _RELEASE
    parts = match[2].split(".")
    return numbers, tuple((0, int(part), "") if part.isdigit() else (1, 0, part) for part in parts)


def _bounds_of_all(text: str, bare: str) -> list[Bound]:
    text = re.sub(r"(\S+)\s+-\s+(\S+)", r">=\1 <=\2", text)
    comparators = re.sub(r"([<>=^~])\s+", r"\1", text).replace(",", " ").split()
    if not comparators:
        raise ValueError("the range is empty")
    return [bound for comparator in comparators for bound in _bounds(comparator, bare)]


def _bounds(comparator: str, bare: str) -> list[Bound]:
    match = _COMPARATOR.fullmatch(comparator)
    assert match
    numbers, pre = sort_key(match[2])
    if not numbers:
        return []
    sign = match[1] or ("=" if re.search(r"\.[xX*]", match[2].partition("-")[0]) else bare)
    exact = len(numbers) == 3
    first: Key = ((*numbers, 0, 0)[:3], pre if exact else ())
    if sign in ("^", "~", "~>"):
        leading_zeros = next((at for at, number in enumerate(numbers) if number), len(numbers) - 1)
        kept = leading_zeros + 1 if sign == "^" else 2
        return [(operator.ge, first), (operator.lt, _after(numbers[:kept]))]
    from_here: Bound = (operator.ge, first)
    to_here: Bound = (operator.le, first) if exact else (operator.lt, _after(numbers))
    beyond: Bound = (operator.gt, first) if exact else (operator.ge, _after(numbers))
    before: Bound = (operator.lt, first)
    by_sign = {">=": [from_here], "<=": [to_here], ">": [beyond], "<": [before]}
    return by_sign.get(sign, [from_here, to_here])


def _after(numbers: tuple[int, ...]) -> Key:
    """Just below the first version that does not start with these numbers."""
    return (*numbers[:-1], numbers[-1] + 1, 0, 0)[:3], ()
