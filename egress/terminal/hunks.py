"""The lines that differ between versions of files, as git finds them."""

import difflib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from egress.workspace.git import GitFailed, run_git

_NO_NEWLINE = "\\ No newline at end of file"
_FILE_HEADER = re.compile(rb"^diff --git a/old/(\d+) .*\n(?:[^@].*\n)*", re.MULTILINE)


def hunks(pairs: Sequence[tuple[bytes, bytes]]) -> list[list[str]]:
    """For each old and new content, the lines of a unified diff from its first `@@` on."""
    try:
        found = _by_git({at: pair for at, pair in enumerate(pairs) if pair[0] != pair[1]})
    except (GitFailed, OSError):  # No git, or a full disk: a review must still be possible.
        return [_without_git(*pair) for pair in pairs]
    return [found.get(at, []) for at in range(len(pairs))]


def _by_git(pairs: dict[int, tuple[bytes, bytes]]) -> dict[int, list[str]]:
    """One process for all. Files go by number, so git reads no name that a workload chose."""
    with tempfile.TemporaryDirectory(prefix="egress-diff-") as folder:
        for side, name in enumerate(("old", "new")):
            Path(folder, name).mkdir()
            for at, pair in pairs.items():
                Path(folder, name, str(at)).write_bytes(pair[side])
        command = ("diff", "--no-index", "--text", "--no-renames", "old", "new")
        output = run_git(*command, cwd=Path(folder), env={"GIT_DIR": os.devnull}, statuses=(0, 1))
    parts = _FILE_HEADER.split(output)
    return {int(at): _lines(text)[:-1] for at, text in zip(parts[1::2], parts[2::2], strict=True)}


def _without_git(old: bytes, new: bytes) -> list[str]:
    """Python's own comparison, which can take quadratic time."""
    sides = []
    for *whole, last in map(_lines, (old, new)):
        sides.append([f"{line}\n" for line in whole] + [last] * bool(last))
    found = []
    for line in list(difflib.unified_diff(sides[0], sides[1]))[2:]:
        found += [line[:-1]] if line.endswith("\n") else [line, _NO_NEWLINE]
    return found


def _lines(data: bytes) -> list[str]:
    return data.decode(errors="backslashreplace").split("\n")
