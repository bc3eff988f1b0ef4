"""Makes the repositories in a fresh copy fit for the workload, and notes where they stand."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from egress.workspace.changes import Baseline
from egress.workspace.commits import note_tips
from egress.workspace.credential_search import Credentials, commits_with, describe
from egress.workspace.git import REF_FILE, GitFailed, ScratchRepository, git_directories
from egress.workspace.linked import pointed_inside
from egress.workspace.tree import ancestors, files_below, remove, state_at

_OBJECTS = ("rev-list", "--objects", "--missing=allow-any")
_REF_PLACES = ("refs", "packed-refs", "reftable", "logs")


@dataclass
class Repositories:
    """Each ends up whole, with no credential in its history, or is left out with a notice."""

    copy: Path
    baseline: Baseline
    credentials: Credentials
    is_unwanted: Callable[[str], bool]
    chown: Callable[[Path], None]
    notices: list[str] = field(default_factory=list)

    def prepare(self, alternates: Mapping[str, Path]) -> None:
        """`alternates` are the git directories that use another's `objects`, each with those."""
        states = self.baseline.states
        # Bare ones too: a credential can be read in any of them.
        for head in [path for path in states if f"/{path}".endswith("/HEAD")]:
            directory = head.removesuffix("HEAD").rstrip("/")
            if head.removesuffix("HEAD") + "objects" in states:
                try:
                    self._rebuild(directory, alternates.get(directory))
                except GitFailed as error:
                    self._leave_out(directory, f"git cannot read it ({str(error)!r})")
        tops = {}
        for pointer in [
            p for p in states if f"/{p}".endswith("/.git") and states[p].kind == "file"
        ]:
            if (directory := pointed_inside(self.copy, pointer) or "") in states:
                tops[directory] = pointer.removesuffix(".git")
            else:  # Or git would fail in the repository above it too.
                self._forget(pointer)
        for directory in git_directories(p for p, state in states.items() if state.kind == "file"):
            # Without git, or in a broken repository, collecting says what that means.
            with suppress(GitFailed):
                self._note(directory, tops.get(directory, directory.removesuffix(".git")))

    def _rebuild(self, directory: str, alternate: Path | None) -> None:
        git_dir = self.copy / directory
        if alternate:
            with _opened(git_dir, self.copy, alternate) as scratch:
                # For a `clone --reference`: the objects that it uses, and no others.
                _replace_objects(
                    scratch, git_dir, _reachable(scratch, git_dir, "--all", "--reflog")
                )
        if found := self.credentials.in_objects(git_dir):
            with _opened(git_dir, self.copy) as scratch:
                where = describe(scratch, found)
                if not _drop_objects(scratch, git_dir, found):
                    self._leave_out(directory, f"{where}. Replace the credential to get it back")
                    return
            self.notices.append(
                f"Left stashes, reflogs and any branch that leads to a credential out of the copy "
                f"of {directory!r}: {where}."
            )
        if self._drop_stashed_secrets(directory) or alternate or found:
            self._read_again(directory)

    def _drop_stashed_secrets(self, directory: str) -> bool:
        """`git stash -u` puts away the very files that are left out of the copy."""
        git_dir, top = self.copy / directory, directory.removesuffix(".git")
        if not any((git_dir / name).exists() for name in ("logs/refs/stash", "reftable")):
            return False
        with _opened(git_dir, self.copy) as scratch:
            found = _only_in_stashes(scratch, lambda path: self.is_unwanted(top + path))
            if not found or not _drop_objects(scratch, git_dir, found):
                return False
        self.notices.append(
            f"Left stashes and reflogs out of the copy of {directory!r}: "
            f"a stash holds {min(found.values())!r}."
        )
        return True

    def _leave_out(self, directory: str, why: str) -> None:
        path = directory or "objects"  # The workspace is itself a bare repository.
        self._forget(path)
        self.notices.append(f"Left {path!r} out, so the copy has no git history there: {why}.")

    def _forget(self, path: str) -> None:
        if not remove(self.copy / path):
            raise OSError(f"{path!r} cannot be removed from the copy")
        self.baseline.left_out.append(path)
        self._drop_states(path)
        del self.baseline.states[path]

    def _drop_states(self, folder: str) -> None:
        states = self.baseline.states
        for path in [path for path in states if not folder or folder in ancestors(path)]:
            del states[path]

    def _read_again(self, directory: str) -> None:
        self._drop_states(directory)
        for folder, folders, files in (self.copy / directory).walk():
            for name in folders + files:
                self.chown(folder / name)
                path = str((folder / name).relative_to(self.copy))
                if state := state_at(self.copy, path):
                    self.baseline.states[path] = state

    def _note(self, directory: str, top: str) -> None:
        git_dir = self.copy / directory
        missing = [p.removeprefix(top) for p in self.baseline.left_out if p.startswith(top)]
        with _opened(git_dir, self.copy) as scratch:
            self.baseline.tips[directory] = note_tips(scratch)
            if not missing or not os.path.lexists(git_dir / "index"):
                return
            tracked = _hide_from_index(scratch, git_dir / "index", missing)
        self.chown(git_dir / "index")
        if tracked:
            more = f" and {len(tracked) - 1:,} more" if tracked[1:] else ""
            self.notices.append(
                f"The workload can still read {top + tracked[0]!r}{more} "
                "as committed, in git's history."
            )


@contextmanager
def _opened(git_dir: Path, copy: Path, objects: Path | None = None) -> Iterator[ScratchRepository]:
    """The repository with none of its config or hooks, beside the copy and so on the same disk."""
    place = copy.with_name("scratch.git")
    try:
        scratch = ScratchRepository(place, git_dir)
        scratch.take(
            name
            for name in files_below(git_dir)
            if REF_FILE.fullmatch(name) or name.startswith(("logs/", "sharedindex."))
        )
        scratch.use_objects_of(objects or git_dir / "objects")
        yield scratch
    finally:
        remove(place)


def _only_in_stashes(
    scratch: ScratchRepository, is_unwanted: Callable[[str], bool]
) -> dict[str, str]:
    """The paths, by object id, of the unwanted files that a stash holds and no other ref does."""
    if not scratch.resolve("refs/stash"):
        return {}
    stashes = scratch.git("rev-list", "--walk-reflogs", "refs/stash") or b"refs/stash\n"
    others = ("--exclude=refs/stash", "--all")
    listing = scratch.git(*_OBJECTS, "--stdin", "--not", *others, stdin=stashes)
    pairs = [line.partition(" ")[::2] for line in os.fsdecode(listing).split("\n")]
    folders = {folder for _, path in pairs for folder in ancestors(path)}
    found = {oid: path for oid, path in pairs if path and path not in folders and is_unwanted(path)}
    # `--not` takes away only what the stashes' parents hold.
    for line in scratch.git(*_OBJECTS, *others).split(b"\n") if found else ():
        found.pop(line.partition(b" ")[0].decode(), None)
    return found


def _drop_objects(scratch: ScratchRepository, git_dir: Path, unwanted: Collection[str]) -> bool:
    """With the stashes, the reflogs, and the refs that lead to them. False if HEAD needs one."""
    has_head = scratch.resolve("HEAD")
    if has_head and _lists_any(scratch.git(*_OBJECTS, "HEAD"), unwanted):
        return False
    if _lists_any(_reachable(scratch, git_dir), unwanted):
        scratch.git("read-tree", "HEAD" if has_head else "--empty", env=_index(git_dir))
    kinds = scratch.described(unwanted)
    commits = {line.split()[0] for line in kinds.decode().splitlines() if " commit " in line}
    commits |= {commit for commit, _ in commits_with(scratch, unwanted)}
    listing = ("for-each-ref", "--format=delete %(refname)")
    orders = scratch.git(*listing, "refs/stash").splitlines()
    orders += scratch.git(*listing, *(f"--points-at={oid}" for oid in unwanted)).splitlines()
    if commits:
        orders += scratch.git(*listing, *(f"--contains={oid}" for oid in commits)).splitlines()
    scratch.git(
        "update-ref", "--no-deref", "--stdin", stdin=b"".join(o + b"\n" for o in set(orders))
    )
    scratch.git("reflog", "expire", "--expire=all", "--all")
    kept = _reachable(scratch, git_dir, "--all")
    if _lists_any(kept, unwanted):
        return False
    _replace_objects(scratch, git_dir, kept)
    for name in _REF_PLACES:
        remove(git_dir / name)
        if (scratch.path / name).exists():
            (scratch.path / name).rename(git_dir / name)
    return True


def _reachable(scratch: ScratchRepository, git_dir: Path, *starts: str) -> bytes:
    return scratch.git(*_OBJECTS, "--indexed-objects", *starts, env=_index(git_dir))


def _index(git_dir: Path) -> dict[str, str]:
    return {"GIT_INDEX_FILE": str(git_dir / "index")}


def _lists_any(listing: bytes, objects: Collection[str]) -> bool:
    return any(line.partition(b" ")[0].decode() in objects for line in listing.split(b"\n"))


def _replace_objects(scratch: ScratchRepository, git_dir: Path, listing: bytes) -> None:
    new = scratch.path / "new-objects"
    (new / "pack").mkdir(parents=True)
    scratch.git("pack-objects", "--quiet", "--delta-base-offset", f"{new}/pack/pack", stdin=listing)
    # A partial clone may lack objects only as long as its packs are marked so.
    if any(git_dir.glob("objects/pack/*.promisor")):
        for pack in new.glob("pack/*.pack"):
            pack.with_suffix(".promisor").touch()
    # Other worktrees are not in the copy, and their HEADs may need what is gone.
    for name in ("objects", "worktrees"):
        remove(git_dir / name)
    new.rename(git_dir / "objects")


def _hide_from_index(scratch: ScratchRepository, index: Path, left_out: Iterable[str]) -> list[str]:
    """Keeps `git commit -a` from deleting tracked files that are not in the copy. Gives them."""
    env = {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(scratch.path)}
    names = [os.fsencode(name) for name in left_out]
    exact, folders = set(names), tuple(name + b"/" for name in names)
    listed = scratch.git("-c", "core.bare=false", "ls-files", "-z", env=env).split(b"\0")
    tracked = [name for name in listed if name in exact or name.startswith(folders)]
    if tracked:
        hide = ("-c", "core.bare=false", "update-index", "--skip-worktree", "-z", "--stdin")
        scratch.git(*hide, stdin=b"\0".join([*tracked, b""]), env=env)
    return [os.fsdecode(name) for name in tracked]
