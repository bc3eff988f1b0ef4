"""Patterns for the names of models, tools and fields: `*` stands for any text."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_listed(name: str, patterns: Iterable[str]) -> bool:
    return any(_matches(name, pattern) for pattern in patterns)


def is_plain_name(name: str) -> bool:
    """Whether a policy can list it, and would then mean it alone."""
    return bool(re.fullmatch(r"[^\s,*\0\ud800-\udfff]{1,200}", name))


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
