"""Changes that would run on the host later, without anyone meaning to run the workload's code."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from egress.real_paths import real_path
from egress.workspace.changes import FileState
from egress.workspace.tree import ancestors, folded, in_git

GIT_HOOK = "a git hook: git runs it"
GIT_CONFIG = "git config: it can name commands for git to run"
POLICY = "part of this run's policy: the next run would obey it"

# Matched against the end of the folded path, from the start of a name.
_RUN_LATER = {
    GIT_HOOK: r"\.git/(.+/)?hooks/.+|\.(husky|githooks)/.+|\.pre-commit-config\.yaml"
    r"|\.?lefthook[^/]*",
    GIT_CONFIG: r"\.git|\.git/(.+/)?(config(\.worktree)?|commondir)|\.gitconfig|\.gitmodules",
    "it chooses the filters that git runs": r"\.gitattributes|\.git/(.+/)?info/attributes",
    "git may take this folder for a repository, and obey its config": r"head",
    "it looks like an Egress policy": r"[^/]*egress[^/]*\.ya?ml",
    "CI runs it, with CI's secrets": r"\.github/(workflows|actions)/.+|\.gitlab-ci\.yml"
    r"|\.(circleci|buildkite|ci)/.+|\.(gitea|forgejo)/workflows/.+|jenkinsfile|\.travis\.yml"
    r"|(azure|bitbucket)-pipelines\.yml",
    "an editor may run it on opening the folder": r"\.(vscode|idea|devcontainer|zed)/.+"
    r"|\.devcontainer\.json|\.dir-locals\.el|\.(exrc|nvim\.lua)|[^/]*\.code-workspace",
    "a coding agent obeys it": r"\.(claude|cursor|codex|gemini)/.+|\.mcp\.json|\.cursorrules"
    r"|(agents|claude)\.md",
    "a shell runs it": r"\.envrc|\.?mise\.toml|\.(bashrc|bash_profile|zshrc|zshenv|profile)"
    r"|bin/activate[^/]*",
    "Python runs it unasked": r"[^/]*\.pth|(site|user)customize\.py|conftest\.py",
    "compiled Python: it runs in place of the source, and cannot be reviewed": r"[^/]*\.pyc",
    "a build or an install runs it": r"(gnu)?makefile|justfile|setup\.py|pyproject\.toml"
    r"|tox\.ini|noxfile\.py|package\.json|\.(npmrc|yarnrc(\.yml)?|pnpmfile\.cjs)|build\.rs"
    r"|\.cargo/config(\.toml)?|gradlew|mvnw|[^/]*\.gradle(\.kts)?|pom\.xml|rakefile|gemfile"
    r"|cmakelists\.txt|dockerfile|(docker-)?compose\.ya?ml|node_modules/\.bin/.+",
}
_PATTERNS = {
    why: re.compile(rf"(?:^|/)(?:{pattern})\Z", re.DOTALL) for why, pattern in _RUN_LATER.items()
}


def warning(path: str, after: FileState | None, guarded: Mapping[str, str]) -> str | None:
    name = folded(path)
    for each in (name, *ancestors(name)):
        if each in guarded:
            return guarded[each]
    if not after or after.kind == "folder":
        return None
    if after.kind == "link":
        # Swapping a folder for a link changes every file below it.
        if below := next((why for at, why in guarded.items() if at.startswith(name + "/")), None):
            return below
        if _leaves(path, after.target):
            return "a link out of the workspace or into .git: other programs will follow it"
        return link_warning(path)
    return _run_later(name)


def guard(guarded: dict[str, str], source: Path, path: Path, why: str) -> None:
    """Notes a file that the host obeys later, if it is in the workspace by either spelling."""
    for spelling in (Path(os.path.normpath(path.absolute())), real_path(path)):
        if spelling.is_relative_to(source):
            guarded.setdefault(folded(str(spelling.relative_to(source))), why)


def link_warning(path: str) -> str | None:
    """Why whatever a link at this path leads to, a file or a folder, would run later."""
    return _run_later(folded(path)) or _run_later(folded(path) + "/any")


def _run_later(name: str) -> str | None:
    return next((why for why, pattern in _PATTERNS.items() if pattern.search(name)), None)


def _leaves(path: str, target: str) -> bool:
    reached = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    # A `..` after a name depends on whether that name is itself a link.
    unsure = ".." in re.sub(r"^(\.\.?(/+|\Z))*", "", target).split("/")
    outside = reached.startswith("/") or reached.split("/")[0] == ".."
    return outside or unsure or in_git(reached) is not None
