"""Patterns for the names of models, tools and fields: `*` stands for any text."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_listed(name: str, patterns: Iterable[str]) -> bool:
    return any(_matches(name, pattern) for pattern in patterns)


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
