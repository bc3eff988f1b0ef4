"""The order of Debian's version numbers (Debian Policy, section 5.6.12)."""

import re
from itertools import zip_longest

VERSION = r"[0-9][A-Za-z0-9.+~:-]{0,99}"


def without_epoch(version: str) -> str:
    """A file's name seldom has the epoch, so it is never compared."""
    return re.sub(r"^\d+:", "", version)


def compare(version: str, bound: str) -> int:
    """Below, at or above zero. A bound with no revision stands for all of its revisions."""
    if not re.fullmatch(VERSION, version):
        raise ValueError(f"{version!r} is not a version")
    (upstream, revision), (bound_upstream, bound_revision) = _split(version), _split(bound)
    order = _compare_parts(upstream, bound_upstream)
    return order or (_compare_parts(revision, bound_revision) if bound_revision else 0)


def _split(version: str) -> tuple[str, str]:
    upstream, dash, revision = without_epoch(version).rpartition("-")
    return (upstream, revision) if dash else (revision, "")


def _compare_parts(left: str, right: str) -> int:
    runs = (re.findall(r"(\D*)(\d*)", text) for text in (left, right))
    for ours, theirs in zip_longest(*runs, fillvalue=("", "")):
        first, second = _weights(*ours), _weights(*theirs)
        if first != second:
            return -1 if first < second else 1
    return 0


def _weights(word: str, digits: str) -> tuple[list[int], int]:
    """A tilde sorts before the word's end, and letters before other marks."""
    letters = [-1 if c == "~" else ord(c) if c.isalpha() else ord(c) + 256 for c in word]
    return [*letters, 0], int(digits or 0)
