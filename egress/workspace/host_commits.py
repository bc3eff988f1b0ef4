"""Brings the user's new commits into a repository of the copy, as branches of a remote `host`.

Git runs in the user's repository and in scratch ones. The copy gets a pack and some ref files.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from egress.workspace import commits
from egress.workspace.changes import Baseline, is_folder, stamp
from egress.workspace.copy_writer import CopyWriter
from egress.workspace.credential_search import Credentials
from egress.workspace.git import GitFailed, ScratchRepository
from egress.workspace.tree import files_below, remove, state_at
from egress.workspace.users_repository import UsersRepository

REMOTE = "refs/remotes/host"


@dataclass(frozen=True)
class HostBranches:
    repository: str
    """Its git directory's path in the workspace."""
    branches: tuple[str, ...]
    """Those that are new or have moved, as `host/NAME`."""
    commits: int


@dataclass
class HostCommits:
    writer: CopyWriter
    stage: Path
    baseline: Baseline
    credentials: Credentials
    notices: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)

    def bring_in(self, directory: str) -> HostBranches | None:
        """None if nothing is new. Only for a repository whose history the first copy took."""
        users = UsersRepository.at(Path(self.baseline.source, directory))
        if not users or not is_folder(state_at(self.writer.copy, directory)):
            return None
        try:
            return self._bring_in(directory, users)
        except (GitFailed, NotADirectoryError, IsADirectoryError, PermissionError) as error:
            self.notices.append(f"Your commits in {directory!r} were left out: {str(error)!r}.")
            return None

    def _bring_in(self, directory: str, users: UsersRepository) -> HostBranches | None:
        branches, earlier = users.branches(), self.baseline.host_branches.get(directory, {})
        if branches == earlier and is_folder(state_at(self.writer.copy, f"{directory}/{REMOTE}")):
            return None
        if state_at(self.writer.copy, f"{directory}/reftable"):
            raise GitFailed("the repository keeps its refs in a reftable")
        had = users.present(self._still_there(directory))
        pack, branches = self._without_credentials(users, branches, had)
        span = _span(branches, had)
        count = int(users.git("rev-list", "--count", "--stdin", stdin=span))
        # The objects first, so that no ref ever leads to nothing.
        for file in pack if count else ():
            self._put_pack_file(file, f"{directory}/objects/pack/{file.name}")
        self._put_refs(f"{directory}/{REMOTE}", branches)
        tips = self.baseline.tips
        moved = [
            name
            for name, oid in branches.items()
            if oid != earlier.get(name) and (earlier or oid not in tips[directory])
        ]
        tips[directory] = sorted({*tips[directory], *branches.values()})
        self.baseline.host_branches[directory] = branches
        named = tuple(f"host/{name}" for name in moved if name != "HEAD" or moved == ["HEAD"])
        return HostBranches(directory, named, count) if named else None

    def _still_there(self, directory: str) -> list[str]:
        """The commits that the copy has: its own, and those it was given and has not pruned."""
        git_dir = self.writer.copy / directory
        files = list(files_below(git_dir))
        same = {name for name in files if self._is_untouched(f"{directory}/{name}")}
        with self._scratch(git_dir) as scratch:
            commits.fill(scratch, git_dir, files, same)
            tips = [*self.baseline.tips[directory], *commits.note_tips(scratch)]
            lines = scratch.described(tips).decode().splitlines()
        return [line.split()[0] for line in lines if not line.endswith("missing")]

    def _is_untouched(self, path: str) -> bool:
        return self.baseline.stamps.get(path) == stamp(os.lstat(self.writer.copy / path))

    def _without_credentials(
        self, users: UsersRepository, branches: dict[str, str], had: list[str]
    ) -> tuple[list[Path], dict[str, str]]:
        """The files of a pack, and the branches that it serves."""
        pack = self._pack(users, _span(branches, had))
        if not self.credentials:
            return pack, branches
        with self._scratch(users.objects().parent) as scratch:
            (scratch.path / "HEAD").write_text("ref: refs/heads/main\n")
            for file in pack:
                (scratch.path / "objects/pack" / file.name).symlink_to(file)
            found = self.credentials.in_repository(scratch)
        if not found:
            return pack, branches
        clean = {}
        for name, oid in branches.items():
            listing = users.git("rev-list", "--objects", "--stdin", stdin=_span({name: oid}, had))
            objects = (line.partition(b" ")[0].decode() for line in listing.split(b"\n"))
            if held := next((found[each] for each in objects if each in found), None):
                self.notices.append(f"Left {name!r} out: its commits hold the credential {held}.")
            else:
                clean[name] = oid
        if clean == branches:
            raise GitFailed("they hold a credential")
        return self._without_credentials(users, clean, had)

    def _pack(self, users: UsersRepository, span: bytes) -> list[Path]:
        """Its index comes last, since git takes a pack for whole once it has one."""
        remove(folder := self.stage / "pack")
        folder.mkdir()
        # In a scratch repository, or git would write its drafts among the user's objects.
        with self._scratch((objects := users.objects()).parent) as scratch:
            (scratch.path / "HEAD").write_text("ref: refs/heads/main\n")
            scratch.use_objects_of(objects)
            scratch.take(["shallow"] if (objects.parent / "shallow").is_file() else [])
            packing = ("pack-objects", "--quiet", "--revs", "--delta-base-offset")
            scratch.git(*packing, str(folder / "pack"), stdin=span)
        return [*folder.glob("*.pack"), *folder.glob("*.idx")]

    def _put_pack_file(self, file: Path, path: str) -> None:
        self.writer.make_way_to(path)
        self.writer.put(file, path)
        self.written.append(path)
        if state := state_at(self.writer.copy, path):
            self.baseline.states[path] = state

    def _put_refs(self, remote: str, branches: Mapping[str, str]) -> None:
        copy = self.writer.copy
        self.writer.make_way_to(f"{remote}/HEAD")
        if not is_folder(state_at(copy, remote)):
            raise GitFailed(f"{remote} is not a folder in the sandbox")
        for name in set(files_below(copy / remote)) - branches.keys():
            self.writer.delete(f"{remote}/{name}", None)
        for name, oid in branches.items():
            path, draft = f"{remote}/{name}", self.stage / "ref"
            draft.write_text(f"{oid}\n")
            draft.chmod(0o644)
            if (now := state_at(copy, path)) == state_at(self.stage, draft.name):
                continue
            if is_folder(now):
                remove(copy / path)  # What is left of the branches `NAME/...`.
            self.writer.make_way_to(path)
            self.writer.put(draft, path)
            self.written.append(path)

    @contextmanager
    def _scratch(self, like: Path) -> Iterator[ScratchRepository]:
        try:
            yield ScratchRepository(self.stage / "scratch.git", like, leaves_no_trace=True)
        finally:
            remove(self.stage / "scratch.git")


def _span(branches: Mapping[str, str], had: list[str]) -> bytes:
    lines = (*branches.values(), *(f"^{oid}" for oid in had))
    return "".join(f"{line}\n" for line in lines).encode()
