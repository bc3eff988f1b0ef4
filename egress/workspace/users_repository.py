"""Asks one of the user's own repositories what it holds. Nothing in it is changed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from egress.workspace.git import GitFailed, run_git


@dataclass(frozen=True)
class UsersRepository:
    git_dir: Path

    @classmethod
    def at(cls, folder: Path) -> "UsersRepository | None":
        """The repository whose work tree or git directory this is, and never one further up."""
        # `apply` writes in no `.git`, so the config that git then reads is never the workload's.
        for git_dir in (folder / ".git", *([folder] if ".git" in folder.parts else [])):
            with suppress(GitFailed, OSError):
                (found := cls(git_dir)).git("rev-parse", "--git-dir")
                return found
        return None

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {"GIT_DIR": str(self.git_dir)}
        return run_git(*arguments, cwd=self.git_dir.parent, stdin=stdin, env=env)

    def objects(self) -> Path:
        path = self.git("rev-parse", "--git-path", "objects").removesuffix(b"\n")
        return self.git_dir.parent / os.fsdecode(path)

    def head(self) -> str | None:
        with suppress(GitFailed):
            return self.git("rev-parse", "--quiet", "--verify", "HEAD").decode().strip()
        return None

    def tips(self) -> list[str]:
        listed = self.git("for-each-ref", "--format=%(objectname)").decode().split()
        return [*listed, *filter(None, [self.head()])]

    def branches(self) -> dict[str, str]:
        """Each one's commit by its name, and that of HEAD."""
        listed = self.git(
            "for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", "refs/heads"
        )
        pairs = (line.split(b" ", 1) for line in listed.splitlines())
        found = {os.fsdecode(name): oid.decode() for oid, name in pairs}
        return found | {"HEAD": head} if (head := self.head()) else found

    def present(self, objects: Iterable[str]) -> list[str]:
        listed = self.git("cat-file", "--batch-check", stdin="\n".join(objects).encode()).decode()
        return [line.split()[0] for line in listed.splitlines() if not line.endswith("missing")]
