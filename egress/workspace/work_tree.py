"""What the user's own git says about the workspace: what it tracks and ignores, and who commits."""

import os
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from egress.audit.folder import user_directory
from egress.workspace.changes import IgnoreRules
from egress.workspace.git import TIMEOUT, GitFailed, run_git, temporary_repository
from egress.workspace.tree import ancestors, read_text

STAND_IN = {"name": "Egress sandbox", "email": "sandbox@egress.invalid"}


class WorkTree:
    """A folder of the workspace with a `.git`, or the workspace itself, which may have none.

    Paths are given from the workspace. Git is asked only what it can answer by reading.
    """

    def __init__(self, source: Path, prefix: str) -> None:
        self._prefix, self._folder = prefix, source / prefix
        self._top = next(
            (top for top in (self._folder, *self._folder.parents) if os.path.lexists(top / ".git")),
            self._folder,
        )
        self.is_whole = self._top == self._folder
        """False for a part of a repository, whose history stays outside the copy."""
        self.tracked = self._paths(self._ask("ls-files", "-z"))
        # A repository further up that tracks nothing here, such as one of dotfiles, has no say.
        if not self.tracked:
            self._top = self._folder
        above = self._folder.relative_to(self._top)
        self.rules = IgnoreRules(
            above="".join(f"{name}/" for name in above.parts),
            excludes=self._excludes(),
            files={
                str(up / ".gitignore"): read_text(self._top / up / ".gitignore")
                for up in above.parents
            },
        )

    def note_ignore_file(self, folder: str) -> None:
        """`folder` is empty, or ends with a slash."""
        name = f"{self.rules.above}{folder.removeprefix(self._prefix)}.gitignore"
        if text := read_text(self._top / name):
            self.rules.files[name] = text

    @cached_property
    def tracked_folders(self) -> set[str]:
        return {folder for path in self.tracked for folder in ancestors(path)}

    @cached_property
    def ignored(self) -> set[str]:
        """The topmost of the paths that git ignores."""
        with suppress(GitFailed), temporary_repository(self._top / ".git") as scratch:
            excludes = scratch.path / "excludes"
            excludes.write_bytes(os.fsencode(self.rules.excludes))
            listing = ("ls-files", "-z", "--others", "--ignored", "--directory")
            rules = (f"--exclude-from={excludes}", "--exclude-per-directory=.gitignore")
            git_dir = self._top / ".git" if self.tracked else scratch.path
            return self._paths(self._git(*listing, *rules, git_dir=git_dir))
        return set()

    def committed(self, path: str) -> bytes | None:
        """The file's content in the latest commit."""
        if path in self.tracked:
            with suppress(GitFailed):
                return self._git("cat-file", "blob", f"HEAD:./{path.removeprefix(self._prefix)}")
        return None

    def _excludes(self) -> str:
        default = user_directory("XDG_CONFIG_HOME", ".config").with_name("git") / "ignore"
        own = os.path.expanduser(users_setting("core.excludesFile", self._folder) or default)  # noqa: PTH111 - it never raises
        local = self._ask("rev-parse", "--git-path", "info/exclude").rstrip(b"\n")
        files = [self._top / own, *([self._folder / os.fsdecode(local)] if local else [])]
        return "\n".join(read_text(Path(os.path.realpath(file))) for file in files)

    def _paths(self, listing: bytes) -> set[str]:
        names = filter(None, os.fsdecode(listing).split("\0"))
        return {self._prefix + name.rstrip("/") for name in names}

    def _ask(self, *arguments: str) -> bytes:
        """Empty without git, or without a repository."""
        try:
            return self._git(*arguments)
        except GitFailed:
            return b""

    def _git(self, *arguments: str, git_dir: Path | None = None) -> bytes:
        env = {"GIT_DIR": str(git_dir or self._top / ".git"), "GIT_WORK_TREE": str(self._top)}
        settings = ("-c", "core.fsmonitor=", "-c", "core.bare=false")
        return run_git(*settings, *arguments, cwd=self._folder, env=env)


def system_git_config(workspace: str | None) -> bytes:
    """For GIT_CONFIG_SYSTEM, the lowest rank: the image's and the workload's own settings win.

    With a workspace it is the user's identity there, as it would be outside the sandbox.
    """
    lines = [b"[user]"]
    for key, stand_in in STAND_IN.items():
        value = (workspace and users_setting(f"user.{key}", Path(workspace))) or stand_in
        quoted = " ".join(value.split()).replace("\\", "\\\\").replace('"', '\\"')
        lines.append(os.fsencode(f'\t{key} = "{quoted}"'))
    return b"\n".join([*lines, b"[include]", b"\tpath = /etc/gitconfig", b""])


def users_setting(key: str, folder: Path) -> str:
    """As the user's own git reads it in that folder, or empty. Reading a setting runs nothing."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            ["git", "config", "--get", key],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )
        return os.fsdecode(done.stdout).strip()
    return ""
