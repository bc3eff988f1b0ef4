"""Makes the copy that the workload works in."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from egress.audit.folder import LOG_NAME, RunFolder, runs_directory
from egress.audit.keys import key_directory
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.sandbox.workspace import hazards
from egress.sandbox.workspace.baseline import Baseline, stamp
from egress.sandbox.workspace.changes import State, Store, write_json
from egress.sandbox.workspace.commits import hide_from_index, note_tips
from egress.sandbox.workspace.git import GitFailed, Scratch, git_directories
from egress.sandbox.workspace.secrets import Secrets, is_git_text
from egress.sandbox.workspace.tree import CHUNK, folded, in_git, open_file, permissions, remove

MAX_NOTICES = 20
_OVERLAP = 16 * 1024
_CLOCK_TICK = 0.02
_GIT_SETTING = re.compile(rb"(?im)^\s*(hookspath|path|fsmonitor)\s*=\s*\"?([^\"\r\n]+)")


@dataclass(frozen=True)
class Snapshot:
    path: Path
    left_out: list[str]
    """Notices for the user, safe to print."""


def snapshot(
    source: Path,
    folder: RunFolder,
    *,
    owner: tuple[int, int],
    policy: Policy,
    secrets: Mapping[str, Secret] | None = None,
) -> Snapshot:
    source, store = source.resolve(), Store(folder)
    if not source.is_dir():
        raise EgressError(f"The workspace {source} is not a folder. Give --workspace a folder.")
    private = [path.resolve() for path in (folder.path, runs_directory(), key_directory())]
    if any(source.is_relative_to(path) for path in private) or _is_run(source):
        raise EgressError(
            f"The workspace {source} is among Egress's own run folders or keys. "
            "Give --workspace your project's folder."
        )
    if store.path.exists():
        raise EgressError(f"{folder.path} already holds a workspace. Use a new run folder.")
    try:
        copier = _Copier(source, store, owner, policy, {str(path) for path in private})
        copier.run()
        write_json(store.baseline, copier.baseline)
    except BaseException as error:
        remove(store.path)
        if isinstance(error, OSError):
            raise EgressError(
                f"Cannot copy the workspace to {store.copy}: {error}. "
                "Free some space there, or use --run-dir on another disk."
            ) from None
        raise
    # So that no later change can fall in the tick of the file system's clock that a stamp has.
    time.sleep(_CLOCK_TICK)
    notices = copier.notices
    if len(notices) > MAX_NOTICES:
        more = f"Left {len(notices) - MAX_NOTICES:,} more out of the workspace."
        notices = [*notices[:MAX_NOTICES], more]
    return Snapshot(store.copy, [*notices, *copier.git_notices])


class _LeftOut(Exception):
    pass


class _Copier:
    def __init__(
        self, source: Path, store: Store, owner: tuple[int, int], policy: Policy, private: set[str]
    ) -> None:
        self.baseline = Baseline(source=str(source), disk=policy.sandbox.limits.disk)
        self.notices: list[str] = []
        self.git_notices: list[str] = []
        self._source, self._store, self._private = source, store, private
        self._owner = None if owner == (os.geteuid(), os.getegid()) else owner
        self._secrets = Secrets(policy)
        self._credential_files = {
            os.path.realpath(binding.origin.value)
            for binding in policy.credentials
            if binding.origin.kind == "file"
        }
        self._size = 0
        for path in (*policy.files, *(f for each in policy.registries for f in each.lockfiles)):
            if path:
                self._guard(Path(path), hazards.POLICY)

    def run(self) -> None:
        self._store.path.mkdir(mode=0o700)
        self._store.copy.mkdir(mode=0o755)
        self._give(self._store.copy)
        pending = [("", _entries(str(self._source)))]
        while pending:
            prefix, entries = pending.pop()
            for entry in entries:
                path = prefix + entry.name
                try:
                    if below := self._copy(entry, path):
                        pending.append((path + "/", below))
                except _LeftOut as why:
                    self.baseline.left_out.append(path)
                    if str(why):
                        self.notices.append(f"Left {path!r} out of the workspace: {why}.")
        files = [path for path, state in self.baseline.states.items() if state.kind == "file"]
        for directory, inside in git_directories(files).items():
            self._note_repository(directory, inside)
        # Last, since linking a file changes its stamp.
        for path in files:
            self.baseline.stamps[path] = stamp(os.lstat(f"{self._store.copy}/{path}"))

    def _copy(self, entry: os.DirEntry[str], path: str) -> list[os.DirEntry[str]]:
        """Gives a folder's entries."""
        target, below = Path(self._store.copy, path), []
        try:
            info = entry.stat(follow_symlinks=False)
            link = os.readlink(entry) if entry.is_symlink() else None  # noqa: PTH115 - as written
            self._vet(entry, path, info)
            if stat.S_ISDIR(info.st_mode):
                below = _entries(entry.path)
            file = open_file(entry.path) if stat.S_ISREG(info.st_mode) else None
        except OSError as error:
            raise _LeftOut(f"it cannot be read ({error.strerror})") from None
        if link is not None:
            target.symlink_to(link)
            state = State("link", target=link)
            # Hooks are often links to scripts in the work tree.
            if why := hazards.link_warning(path):
                self._guard(Path(entry.path), why)
        elif file:
            with file:
                state = self._copy_file(file, path, target, info)
        else:
            state = State("folder", permissions(info))
            target.mkdir()
            target.chmod(state.mode)
        self._give(target)
        self.baseline.states[path] = state
        return below

    def _vet(self, entry: os.DirEntry[str], path: str, info: os.stat_result) -> None:
        is_folder = stat.S_ISDIR(info.st_mode)
        if is_folder and (entry.path in self._private or _is_run(Path(entry.path))):
            ours = entry.path == str(self._store.folder.path.resolve())
            raise _LeftOut("" if ours else "it holds Egress's runs or keys")
        if entry.is_symlink():
            return
        if not is_folder and not stat.S_ISREG(info.st_mode):
            raise _LeftOut("it is a socket, a pipe or a device")
        if entry.path in self._credential_files:
            raise _LeftOut("the policy reads a credential from it")
        # A folder called .env is a virtualenv, and a branch may be called anything.
        exempt = (is_folder and ".env" in entry.name) or "/.git/" in f"/{path}"
        if not exempt and self._secrets.by_name(path):
            raise _LeftOut("its name is that of a secret")

    def _copy_file(self, file: BinaryIO, path: str, target: Path, info: os.stat_result) -> State:
        self._size += info.st_size
        if self._size > self.baseline.disk:
            raise EgressError(
                f"The workspace {self._source} is larger than the disk limit. "
                "Raise sandbox.limits.disk, or give large data as a read-only mount."
            )
        inside_git, chunk = in_git(path), file.read(CHUNK)
        if inside_git == "":
            self._vet_git_pointer(path, chunk)
        elif inside_git and is_git_text(inside_git):
            chunk = self._clean(path, chunk + file.read())
        # Objects are compressed, and leaving one out would break the repository.
        scanned = not (inside_git and "objects/" in inside_git)
        if scanned and (held := self._secrets.by_content(path, chunk)):
            raise _LeftOut(f"it holds {held}")
        digest, size = hashlib.sha256(), 0
        with target.open("xb") as copy:
            while chunk:
                digest.update(chunk)
                size += copy.write(chunk)
                tail, chunk = chunk[-_OVERLAP:], file.read(CHUNK)
                if chunk and scanned and (held := self._secrets.credential_in(tail + chunk)):
                    target.unlink()
                    raise _LeftOut(f"it holds {held}")
        target.chmod(permissions(info))
        # Or make would build everything again.
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
        return State("file", permissions(info), size, digest.hexdigest())

    def _vet_git_pointer(self, path: str, content: bytes) -> None:
        pointed = os.fsdecode(content.removeprefix(b"gitdir:").strip()).replace("\0", "")
        reached = os.path.normpath(Path(path).parent / pointed)
        if reached.startswith(("/", "../")):
            raise _LeftOut("its repository lies elsewhere, so the copy has no git history")

    def _clean(self, path: str, content: bytes) -> bytes:
        cleaned = self._secrets.clean_git_text(content)
        if path.endswith(".git/config"):
            for key, value in _GIT_SETTING.findall(cleaned):
                # Includes are relative to the config file, and the others to the work tree.
                base = (self._source / path).parents[0 if key.lower() == b"path" else 1]
                why = hazards.GIT_CONFIG if key.lower() == b"path" else hazards.GIT_HOOK
                self._guard(base / os.fsdecode(value.strip()).replace("\0", ""), why)
            if cleaned != content:
                self.git_notices.append(f"Took the logins out of the copy of {path!r}.")
        return cleaned

    def _guard(self, path: Path, why: str) -> None:
        for spelling in (Path(os.path.normpath(path.absolute())), Path(os.path.realpath(path))):
            if spelling.is_relative_to(self._source):
                inside = folded(str(spelling.relative_to(self._source)))
                self.baseline.guarded.setdefault(inside, why)

    def _note_repository(self, directory: str, files: list[str]) -> None:
        place, git_dir = self._store.path / "scratch.git", self._store.copy / directory
        top = directory.removesuffix(".git")
        missing = [p.removeprefix(top) for p in self.baseline.left_out if p.startswith(top)]
        try:
            # Without git, or in a broken repository, collecting says what that means.
            with suppress(GitFailed):
                scratch = Scratch(place, git_dir)
                self.baseline.tips[directory] = note_tips(scratch, files)
                if missing and "index" in files:
                    tracked = hide_from_index(scratch, git_dir / "index", missing)
                    self._give(git_dir / "index")
                    if tracked:
                        more = f" and {len(tracked) - 1:,} more" if tracked[1:] else ""
                        self.git_notices.append(
                            f"The workload can still read {top + tracked[0]!r}{more} "
                            "as committed, in git's history."
                        )
        finally:
            remove(place)

    def _give(self, path: Path) -> None:
        if self._owner:
            # Only root can. For anyone else, the other owner is the container's root.
            with suppress(PermissionError):
                os.lchown(path, *self._owner)


def _entries(path: str) -> list[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _is_run(path: Path) -> bool:
    return os.path.lexists(path / LOG_NAME) and os.path.lexists(RunFolder(path).policy)
