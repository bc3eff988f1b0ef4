"""A `.git` file that points elsewhere, as that of a linked worktree or a submodule does."""

import os
import re
from contextlib import suppress
from pathlib import Path

from egress.workspace.git import GitFailed, run_git
from egress.workspace.tree import CHUNK, open_file

_SHARED = ("config", "hooks", "info", "lfs", "objects", "packed-refs", "refs", "shallow")
_NOT_TAKEN = ("commondir", "gitdir", "locked", "modules", "worktrees")
_INDEXED = re.compile(rb"(?m)^([^\0\n]+)\0  ctime: (\d+).*\n.*\n.*ino: (\d+)")
_PLACE_SETTING = re.compile(rb"(?im)^[ \t]*(bare|worktree)[ \t]*=.*\n?")


def pointed_inside(root: Path, pointer: str) -> str | None:
    """The path from `root` to which the `.git` file leads, if that would hold in a copy too."""
    reached = os.path.normpath(Path(pointer).parent / _path_in(root / pointer))
    return None if reached.startswith(("/", "../")) else reached


def repository_parts(pointer: Path) -> dict[str, Path] | None:
    """What a git directory of the folder's own would hold, by path, and where each part is.

    None unless the repository is this folder's: a `.git` file in a download must not draw another
    of the user's repositories into the copy.
    """
    own = (pointer.parent / _path_in(pointer)).resolve()
    with suppress(OSError, GitFailed):
        if not (own / "commondir").exists():
            return _parts(own) if _belongs_to(own, pointer.parent) else None
        shared = own / _path_in(own / "commondir")
        # Two stacks of ref tables cannot be joined by copying.
        if (own / _path_in(own / "gitdir")).samefile(pointer) and not (own / "reftable").exists():
            parts = _parts(own) | {name: shared / name for name in _SHARED}
            parts["logs/refs"] = shared / "logs/refs"
            return {name: path for name, path in parts.items() if path.exists()}
    return None


def without_place(config: bytes) -> bytes:
    """A config that no longer says where the work tree is, or that there is none."""
    return _PLACE_SETTING.sub(b"", config)


def _belongs_to(git_dir: Path, folder: Path) -> bool:
    """A submodule's names its folder. One from `--separate-git-dir` has only its index to go by."""
    setting = ("config", "--file", "config", "core.worktree")
    if named := run_git(*setting, cwd=git_dir, statuses=(0, 1)).rstrip(b"\n"):
        return (git_dir / os.fsdecode(named)).samefile(folder)
    listing = ("-c", "core.fsmonitor=", "ls-files", "-z", "--debug")
    for name, changed, inode in _INDEXED.findall(
        run_git(*listing, cwd=git_dir, env={"GIT_DIR": str(git_dir)})
    ):
        with suppress(OSError):
            info = (folder / os.fsdecode(name)).lstat()
            # Neither can be set by an archive. The index keeps 32 bits of each.
            if (info.st_ctime_ns // 10**9, info.st_ino % 2**32) == (int(changed), int(inode)):
                return True
    return False


def _parts(git_dir: Path) -> dict[str, Path]:
    return {path.name: path for path in git_dir.iterdir() if path.name not in _NOT_TAKEN}


def _path_in(path: Path) -> str:
    with open_file(path) as file:
        return os.fsdecode(file.read(CHUNK).removeprefix(b"gitdir:").strip()).replace("\0", "")
