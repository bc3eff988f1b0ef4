"""Makes the copy that the workload works in."""

import errno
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

from egress.audit.folder import RunFolder, runs_directory, sandboxes_directory, tokens_directory
from egress.audit.keys import key_directory
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.real_paths import real_path
from egress.workspace import git_logins, hazards, linked
from egress.workspace.changes import HOST_ONLY, Baseline, FileState, Store, stamp, write_json
from egress.workspace.copy_filter import (
    BuiltWithToken,
    CopyFilter,
    Ignored,
    LeftOut,
    LooksSecret,
    Suspicion,
    has_secret_name,
    is_run,
)
from egress.workspace.copy_settings import policy_files, settings_for
from egress.workspace.credential_search import Credentials
from egress.workspace.ignored import cache_of
from egress.workspace.repositories import Repositories
from egress.workspace.tree import CHUNK, in_git, open_file, permissions, remove
from egress.workspace.work_tree import WorkTree

MAX_NOTICES = 20
_OVERLAP = 64 * 1024
_ALTERNATES = "/objects/info/alternates"
GIT_OBJECT = re.compile(r"(^|/)objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.pack)\Z")
_CLOCK_TICK = 0.02
_COARSEST_TICK = 2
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
    secrets: Mapping[str, Secret],
    lasts: bool = False,
    syncs: bool = False,
) -> Snapshot:
    """The user's later edits may be brought into a copy that `lasts` under a name, or `syncs`."""
    source, store = real_path(source), Store(folder)
    if not source.is_dir():
        raise EgressError(f"The workspace {source} is not a folder. Give --workspace a folder.")
    private = private_folders(folder.path)
    if any(source.is_relative_to(path) for path in private) or is_run(source):
        raise EgressError(
            f"The workspace {source} is among Egress's own run folders or keys. "
            "Give --workspace your project's folder."
        )
    if store.path.exists():
        raise EgressError(f"{folder.path} already holds a workspace. Use a new run folder.")
    copy_filter = CopyFilter(source, policy, real_path(folder.path), set(map(str, private)))
    try:
        copier = Copier(source, store, owner, policy, Credentials(secrets), copy_filter)
        copier.run()
        if syncs:
            write_json(store.settings, settings_for(str(source), owner, policy, secrets))
        elif not lasts:
            copier.baseline.source_stamps = {}
        write_json(store.baseline, copier.baseline)
    except BaseException as error:
        remove(store.path)
        if isinstance(error, OSError):
            elsewhere = "set XDG_STATE_HOME to a folder" if lasts else "use --run-dir"
            raise EgressError(
                f"Cannot copy the workspace to {store.copy}: {error.strerror or error}. "
                f"Free some space there, or {elsewhere} on another disk."
            ) from None
        raise
    # So that no later change can fall in the tick of the file system's clock that a stamp has.
    time.sleep(_CLOCK_TICK)
    return Snapshot(store.copy, copier.all_notices())


def private_folders(own: Path) -> list[Path]:
    """Egress's own, which are never part of a copy."""
    folders = (own, runs_directory(), sandboxes_directory(), tokens_directory(), key_directory())
    return [real_path(path) for path in folders]


@dataclass(frozen=True)
class Folder:
    """One that has been made in the copy, and is yet to be filled."""

    prefix: str
    entries: dict[str, str]
    """Each name, with the real path of what is copied under it."""
    tree: WorkTree
    suspicion: Suspicion | None = None


class Copier:
    """Copies what the filter lets through, and notes each path in the baseline."""

    def __init__(
        self,
        source: Path,
        store: Store,
        owner: tuple[int, int],
        policy: Policy,
        credentials: Credentials,
        copy_filter: CopyFilter,
    ) -> None:
        self.baseline = Baseline(
            source=str(source),
            disk=policy.sandbox.limits.disk,
            skips_ignored=policy.sandbox.ignored == "skip",
            keep=policy.sandbox.keep,
        )
        self.notices: list[str] = []
        self.git_notices: list[str] = []
        self.has_guessed = False
        self._source, self._store = source, store
        self._owner = None if owner == (os.geteuid(), os.getegid()) else owner
        self._credentials, self._filter = credentials, copy_filter
        self._size = 0
        self._alternates: dict[str, Path] = {}
        self._brought_in: set[str] = set()
        """The config files of repositories that lay outside the workspace."""
        self._from_elsewhere: dict[str, dict[str, str]] = {}
        """For a folder, the entries that come from elsewhere than its own."""
        for path in policy_files(policy):
            self._guard(Path(path), hazards.POLICY)

    def run(self) -> None:
        self.copy_files()
        is_unwanted = self._filter.has_unwanted_name
        repositories = Repositories(
            self._store.copy, self.baseline, self._credentials, is_unwanted, self._chown
        )
        repositories.prepare(self._alternates)
        self.git_notices += repositories.notices
        # Last, since linking a file changes its stamp.
        for path, state in self.baseline.states.items():
            if state.kind == "file":
                self.baseline.stamps[path] = stamp(os.lstat(f"{self._store.copy}/{path}"))

    def all_notices(self) -> list[str]:
        notices = self.notices[:MAX_NOTICES]
        if more := len(self.notices[MAX_NOTICES:]):
            notices.append(f"Left {more:,} more out of the workspace.")
        if self.has_guessed:
            notices.append(
                "To copy a file that only looks like a secret, list it in sandbox.files.keep."
            )
        return [*notices, *self.git_notices]

    def copy_files(self) -> None:
        self._store.path.mkdir(mode=0o700)
        self._store.copy.mkdir(mode=0o755)
        self._chown(self._store.copy)
        pending = [self._enter("", _entries(str(self._source)), None, None)]
        undecided, trees = [], {}
        while pending:
            folder = pending.pop()
            trees[folder.prefix] = folder.tree
            for name, real in folder.entries.items():
                path = folder.prefix + name
                try:
                    if below := self._copy(path, real, folder):
                        pending.append(below)
                except Ignored:
                    folder.tree.note_ignore_file(f"{path}/")
                except BuiltWithToken:
                    undecided.append((path, real, folder))
                except LeftOut as why:
                    self._leave_out(path, why)
        for path, real, folder in undecided:
            try:
                self._copy(path, real, folder)
            except LeftOut as why:
                # A tool's cache is only made again, and that is no edit to something left out.
                if not cache_of(path):
                    self._leave_out(path, why)
        for link in filter(has_secret_name, self._links()):
            self._judge_target(link, trees)

    def _links(self) -> list[str]:
        return [path for path, state in self.baseline.states.items() if state.kind == "link"]

    def _judge_target(self, link: str, trees: Mapping[str, WorkTree]) -> None:
        """What the user writes to a link such as `.env` is in the file that it leads to."""
        real = os.path.realpath(self._source / link)
        path = real.removeprefix(f"{self._source}/")
        state, copied = self.baseline.states.get(path), self._store.copy / path
        if not state or state.kind != "file" or not copied.exists():
            return
        copied.unlink()
        del self.baseline.states[path]
        self.baseline.source_stamps.pop(path, None)
        self._size -= state.size
        prefix = path[: path.rfind("/") + 1]
        try:
            self._copy(path, real, Folder(prefix, {}, trees[prefix], Suspicion.SECRET_NAME))
        except LeftOut:
            self._leave_out(path, LooksSecret(f"{link!r}, which has a secret's name, leads to it"))

    def _leave_out(self, path: str, why: LeftOut) -> None:
        self.baseline.left_out.append(path)
        self.has_guessed |= isinstance(why, LooksSecret)
        if str(why):
            self.notices.append(f"Left {path!r} out of the workspace: {why}.")

    def _enter(
        self,
        prefix: str,
        entries: dict[str, str],
        tree: WorkTree | None,
        suspicion: Suspicion | None,
    ) -> Folder:
        if not tree or ".git" in entries:
            tree = WorkTree(self._source, prefix)
            self.baseline.tracked += tree.tracked
            self.baseline.ignore_rules[prefix] = tree.rules
        if ".gitignore" in entries:
            tree.note_ignore_file(prefix)
        return Folder(prefix, entries | self._from_elsewhere.get(prefix, {}), tree, suspicion)

    def _copy(self, path: str, real: str, folder: Folder) -> Folder | None:
        target, entries = self._store.copy / path, None
        if path.endswith(_ALTERNATES) and in_git(path):
            self._alternates[path.removesuffix(_ALTERNATES)] = Path(real).parents[1]
            return None
        try:
            info = os.lstat(real)
            suspicion = self._filter.by_path(
                path, real, info.st_mode, folder.tree, folder.suspicion
            )
            link = os.readlink(real) if stat.S_ISLNK(info.st_mode) else None  # noqa: PTH115 - as written
            if stat.S_ISDIR(info.st_mode):
                entries = _entries(real)
            elif link is None and in_git(path) == "" and self._bring_in(path, Path(real)):
                entries, info = {}, Path(real).parent.stat()
            file = open_file(real) if stat.S_ISREG(info.st_mode) else None
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise LeftOut(f"it cannot be read ({error.strerror})") from None
        if link is not None:
            target.symlink_to(HOST_ONLY + link if _is_roots_python(Path(real), link) else link)
            state = FileState("link", target=link)
            # Hooks are often links to scripts in the work tree.
            if why := hazards.link_warning(path):
                self._guard(Path(real), why)
        elif file:
            with file:
                start = self._start_of(file, path)
                self._check_for_credentials(path, start)
                if name := self._credentials.in_archive(file):
                    raise LeftOut(f"a file in it holds the credential {name}")
                self._filter.by_content(path, start, file, folder.tree, suspicion)
                state = self._copy_file(file, start, path, info)
            self._note_stamp(path, info)
        else:
            state = FileState("folder", permissions(info))
            target.mkdir()
            target.chmod(state.mode)
        self._chown(target)
        self.baseline.states[path] = state
        return None if entries is None else self._enter(f"{path}/", entries, folder.tree, suspicion)

    def _note_stamp(self, path: str, info: os.stat_result) -> None:
        # A later edit in the same tick of the file system's clock would keep the stamp.
        if time.time() - info.st_ctime > _COARSEST_TICK:
            self.baseline.source_stamps[path] = stamp(info)

    def _bring_in(self, path: str, pointer: Path) -> bool:
        """A `.git` file that would point at nothing in the copy becomes a repository of its own."""
        if linked.pointed_inside(self._source, path) is not None:
            return False
        if not (parts := linked.repository_parts(pointer)):
            raise LeftOut("its repository lies elsewhere, so the copy has no git history")
        for name, real in parts.items():
            folder, _, name = f"{path}/{name}".rpartition("/")
            self._from_elsewhere.setdefault(f"{folder}/", {})[name] = str(real)
        self._brought_in |= {f"{path}/config", f"{path}/config.worktree"}
        return True

    def _start_of(self, file: BinaryIO, path: str) -> bytes:
        if not git_logins.is_git_text(in_git(path) or ""):
            return file.read(CHUNK)
        content = file.read()
        return self._clean(
            path, linked.without_place(content) if path in self._brought_in else content
        )

    def _check_for_credentials(self, path: str, data: bytes) -> None:
        # Git's objects are searched once they are all there: leaving one out would break the rest.
        name = self._credentials.in_bytes(data)
        if name and not (in_git(path) and GIT_OBJECT.search(path)):
            raise LeftOut(f"it holds the credential {name}")

    def _copy_file(
        self, file: BinaryIO, chunk: bytes, path: str, info: os.stat_result
    ) -> FileState:
        self._size += info.st_size
        if self._size > self.baseline.disk:
            raise EgressError(
                f"The workspace {self._source} is larger than the disk limit. Raise "
                "sandbox.limits.disk, leave out what git ignores with `ignored: skip`, or give "
                "large data as a read-only mount."
            )
        target, digest, size = self._store.copy / path, hashlib.sha256(), 0
        try:
            with target.open("xb") as copy:
                while chunk:
                    digest.update(chunk)
                    size += copy.write(chunk)
                    tail, chunk = chunk[-_OVERLAP:], file.read(CHUNK)
                    if chunk:
                        self._check_for_credentials(path, tail + chunk)
        except LeftOut:
            target.unlink()
            raise
        target.chmod(permissions(info))
        # Or make would build everything again.
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
        return FileState("file", permissions(info), size, digest.hexdigest())

    def _clean(self, path: str, content: bytes) -> bytes:
        cleaned = git_logins.cleaned(content, self._credentials)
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
        hazards.guard(self.baseline.guarded, self._source, path, why)

    def _chown(self, path: Path) -> None:
        if self._owner:
            # Only root can. For anyone else, the other owner is the container's root.
            with suppress(PermissionError):
                os.lchown(path, *self._owner)


def _is_roots_python(link: Path, target: str) -> bool:
    """An image's /root is shut. uv replaces an environment whose Python is gone, but not that."""
    return target.startswith("/root/") and os.path.lexists(link.parent.parent / "pyvenv.cfg")


def _entries(path: str) -> dict[str, str]:
    with os.scandir(path) as entries:
        return dict(sorted((entry.name, entry.path) for entry in entries))
