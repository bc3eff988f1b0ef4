"""The host's git, run only in a repository of our own making: never with the copy's config."""

import errno
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from egress.workspace.tree import ancestors, open_file, read_text

TIMEOUT = 300
REF_FILE = re.compile(r"HEAD|packed-refs|shallow|refs/.+|reftable/[\w.-]+|logs/refs/stash")

_FORMATS = {"objectformat": "sha256", "refstorage": "reftable"}
_NOT_INSTALLED = "git is not installed on this machine"
_DISK_FULL = re.compile(rb"No space left on device|Disk quota exceeded|Out of diskspace")


class GitFailed(Exception):
    pass


class GitTimedOut(GitFailed):
    pass


class ScratchRepository:
    """An empty bare repository, into which only data is linked: refs and objects."""

    def __init__(self, path: Path, like: Path, *, leaves_no_trace: bool = False) -> None:
        """`leaves_no_trace` makes no hard link, and serves only while the other cannot change."""
        self.path = path
        self._like, self._leaves_no_trace = like, leaves_no_trace
        for folder in ("objects/pack", "refs"):
            (path / folder).mkdir(parents=True)
        config = read_text(like / "config").lower()
        extensions = "".join(
            f"{key} = {value}\n"
            for key, value in _FORMATS.items()
            if re.search(rf"{key}[ \t]*=[ \t]*{value}", config)
        )
        (path / "config").write_text(
            f"[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\n{extensions}"
        )

    def take(self, names: Iterable[str]) -> None:
        """`names` are regular files in the other repository, reached by no link."""
        for name in names:
            target = self.path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if not self._leaves_no_trace:
                with suppress(OSError):
                    os.link(self._like / name, target, follow_symlinks=False)
                    continue
            elif name.startswith("objects/"):
                target.symlink_to((self._like / name).absolute())
                continue
            with open_file(self._like / name) as file, target.open("xb") as copy:
                shutil.copyfileobj(file, copy)

    def use_objects_of(self, objects: Path) -> None:
        """Reads another repository's objects where they are. Never those of a workload."""
        (self.path / "objects/info").mkdir(exist_ok=True)
        (self.path / "objects/info/alternates").write_bytes(os.fsencode(objects.absolute()))

    def git(
        self,
        *arguments: str,
        stdin: bytes | BinaryIO = b"",
        env: Mapping[str, str] | None = None,
        statuses: Container[int] = (0,),
    ) -> bytes:
        settings = {"GIT_DIR": str(self.path), **(env or {})}
        return run_git(*arguments, cwd=self.path, stdin=stdin, env=settings, statuses=statuses)

    def resolve(self, name: str) -> str | None:
        try:
            return self.git("rev-parse", "--quiet", "--verify", name).decode().strip()
        except GitFailed:
            return None

    def described(self, objects: Iterable[str]) -> bytes:
        """A line for each: its id, and then its type and size, or `missing`."""
        return self.git("cat-file", "--batch-check", stdin="\n".join(objects).encode())

    @contextmanager
    def output_of(self, *arguments: str) -> Iterator[IO[bytes]]:
        """For output of any size, which the caller reads to its end."""
        try:
            process = subprocess.Popen(
                ["git", *arguments],
                cwd=self.path,
                env=_environment({"GIT_DIR": str(self.path)}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except FileNotFoundError:
            raise GitFailed(_NOT_INSTALLED) from None
        with process:
            assert process.stdout
            yield process.stdout
        if process.returncode:
            raise GitFailed("git cannot read all of it; `git fsck` says why")


@contextmanager
def temporary_repository(like: Path, refs: Iterable[str] = ()) -> Iterator[ScratchRepository]:
    """A scratch repository in the temporary folder, with these of the other's ref files."""
    with tempfile.TemporaryDirectory(prefix="egress-git-") as folder:
        scratch = ScratchRepository(Path(folder), like)
        scratch.take(refs)
        if not (scratch.path / "HEAD").exists():
            (scratch.path / "HEAD").write_text("ref: refs/heads/main\n")
        yield scratch


def run_git(
    *arguments: str,
    cwd: Path,
    stdin: bytes | BinaryIO = b"",
    env: Mapping[str, str] | None = None,
    statuses: Container[int] = (0,),
) -> bytes:
    """With none of the user's settings. A full disk is an OSError, as it is anywhere else."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=cwd,
            env=_environment(env or {}),
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )
    except FileNotFoundError:
        raise GitFailed(_NOT_INSTALLED) from None
    except subprocess.TimeoutExpired:
        raise GitTimedOut(f"git took over {TIMEOUT} seconds") from None
    if done.returncode not in statuses:
        if _DISK_FULL.search(done.stderr):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        raise GitFailed(done.stderr.decode(errors="replace").strip()[:300])
    return done.stdout


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_ALLOW_PROTOCOL": "",
        "LC_ALL": "C",
        **settings,
    }


def git_directories(files: Iterable[str]) -> dict[str, list[str]]:
    """Each repository's git directory among these paths, with the files in it."""
    inside = [path for path in files if "/.git/" in f"/{path}"]
    found: dict[str, list[str]] = {}
    heads = [path.removesuffix("/HEAD") for path in inside if path.endswith("/HEAD")]
    for directory in heads:
        is_submodule = re.search(r"(^|/)\.git/modules/", directory)
        if directory.rpartition("/")[2] == ".git" or (
            is_submodule and not re.search(r"/(logs|refs|worktrees)(/|\Z)", directory)
        ):
            found[directory] = []
    for path in inside:
        if directory := next((up for up in ancestors(path) if up in found), ""):
            found[directory].append(path[len(directory) + 1 :])
    return found
