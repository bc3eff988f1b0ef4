"""Which of a run's changes git ignores.

The rules are the user's, as they were at the start: a workload cannot take a file out of the review
by adding it to `.gitignore`. It can bring one in, by changing a rule or with `git add --force`.
"""

import os
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from egress.workspace.changes import Baseline, IgnoreRules
from egress.workspace.git import GitFailed, temporary_repository
from egress.workspace.tree import CHUNK, ancestors, in_git, open_below

ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


def cache_of(path: str) -> str | None:
    """The folder, if the path is in a tool's cache. Those hold no one's work."""
    return next((up for up in (path, *ancestors(path)) if up.rpartition("/")[2] in _CACHES), None)


def find_ignored(
    baseline: Baseline, copy: Path, present: Container[str], changed: Mapping[str, bool]
) -> dict[str, str]:
    """For each ignored path, the topmost ignored folder that holds it, or else itself.

    `changed` says of each path whether it is a folder. `present` is all that the copy holds.
    """

    @cache
    def made_by_a_tool(folder: str) -> bool:
        """Such folders are seldom in a project's rules, since most bring their own."""
        marks = [f"{folder}/{mark}" for mark in ENVIRONMENT_MARKS]
        if folder.rpartition("/")[2] == "__pycache__":
            return True
        if folder in baseline.states:
            return any(mark in baseline.states for mark in marks)
        return any(mark in present for mark in marks) or _ignores_itself(copy, folder)

    tracked = set(baseline.tracked)
    for top in baseline.ignore_rules:
        if f"{top}.git/index" in changed:
            tracked |= {top + name for name in _in_index(copy, f"{top}.git")}
    by_tree: dict[str, dict[str, list[str]]] = {}
    for path, is_folder in changed.items():
        if path not in tracked and in_git(path) is None:
            # From the top down, and with a slash after each folder, as git wants it.
            steps = [path + "/" * is_folder, *(f"{up}/" for up in ancestors(path))][::-1]
            top = next((up for up in reversed(steps[:-1]) if up in baseline.ignore_rules), "")
            by_tree.setdefault(top, {})[path] = steps[top.count("/") :]
    rule_files = {path for path in changed if f"/{path}".endswith("/.gitignore")}
    found = {}
    for top, paths in by_tree.items():
        asked = {step for steps in paths.values() for step in steps}
        tools = {step for step in asked if step.endswith("/") and made_by_a_tool(step[:-1])}
        rules = baseline.ignore_rules.get(top)
        matched = _matching(rules, top, asked) | tools
        hidden = {p for p, steps in paths.items() if steps[-1] in matched or tools & set(steps)}
        edited = {p: _text(copy, p) for p in rule_files - hidden if p.startswith(top)}
        if rules and hidden and edited:
            matched = _still_matching(rules, top, matched, edited) | tools
        for path, steps in paths.items():
            if steps[-1] in matched or not tools.isdisjoint(steps):
                found[path] = next(step for step in steps if step in matched).rstrip("/")
    needed = {up for path in changed.keys() - found.keys() for up in ancestors(path)}
    return {path: root for path, root in found.items() if path not in needed}


def _ignores_itself(copy: Path, folder: str) -> bool:
    lines = _text(copy, f"{folder}/.gitignore").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")] == ["*"]


def _text(copy: Path, path: str) -> str:
    with suppress(OSError), open_below(copy, path) as file:
        return os.fsdecode(file.read(CHUNK))
    return ""


def _in_index(copy: Path, git_dir: str) -> list[str]:
    """Git is given the open file, so that it opens no path which the workload controls."""
    with (
        suppress(OSError, GitFailed),
        open_below(copy, f"{git_dir}/index") as index,
        temporary_repository(copy / git_dir) as scratch,
    ):
        listing = scratch.git("ls-files", "-z", stdin=index, env={"GIT_INDEX_FILE": "/dev/stdin"})
        return os.fsdecode(listing).split("\0")[:-1]
    return []


def _still_matching(
    rules: IgnoreRules, top: str, paths: set[str], edited: Mapping[str, str]
) -> set[str]:
    """Under the workload's `.gitignore` files. In doubt a path is reviewed, which loses nothing."""
    files = {rules.above + path.removeprefix(top): text for path, text in edited.items()}
    with suppress(OSError):
        return _matching(replace(rules, files=rules.files | files), top, paths)
    return set()


def _matching(rules: IgnoreRules | None, top: str, paths: Iterable[str]) -> set[str]:
    """Git judges, in an empty work tree that has only the rules. Without git none is ignored."""
    if not rules or not (rules.excludes.strip() or rules.files):
        return set()
    start = f"./{rules.above}"  # So that no name is taken for a pathspec's magic.
    asked = b"".join(os.fsencode(start + path.removeprefix(top)) + b"\0" for path in paths)
    with suppress(GitFailed), temporary_repository(Path(os.devnull)) as scratch:
        tree = scratch.path / "tree"
        files = {tree / name: text for name, text in rules.files.items()}
        tree.mkdir()
        for file, text in (files | {scratch.path / "info/exclude": rules.excludes}).items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.fsencode(text))
        check = ("-c", "core.bare=false", "check-ignore", "--no-index", "--stdin", "-z")
        env = {"GIT_WORK_TREE": str(tree)}
        answer = scratch.git(*check, stdin=asked, env=env, statuses=(0, 1))
        return {top + name.removeprefix(start) for name in os.fsdecode(answer).split("\0") if name}
    return set()
