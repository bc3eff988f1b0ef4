"""Rebuilds a repository in the copy before the workload starts: whole, and with no credential."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from egress.workspace.commits import resolve
from egress.workspace.credential_search import commits_with
from egress.workspace.git import REF_FILE, Scratch
from egress.workspace.tree import ancestors, files_below, remove

_REF_PLACES = ("refs", "packed-refs", "reftable", "logs")


@contextmanager
def opened(git_dir: Path, place: Path, objects: Path | None = None) -> Iterator[Scratch]:
    """The repository with none of its config or hooks, at `place`, which is on the same disk."""
    try:
        scratch = Scratch(place, git_dir)
        scratch.take(
            name
            for name in files_below(git_dir)
            if REF_FILE.fullmatch(name) or name.startswith(("logs/", "sharedindex."))
        )
        scratch.borrow(objects or git_dir / "objects")
        yield scratch
    finally:
        remove(place)


def take_borrowed(scratch: Scratch, git_dir: Path) -> None:
    """For a `clone --reference`: the objects that it uses, and no others of the lender's."""
    _replace_objects(scratch, git_dir, _reachable(scratch, git_dir, "--all", "--reflog"))


def only_in_stashes(scratch: Scratch, is_unwanted: Callable[[str], bool]) -> dict[str, str]:
    """The paths, by object id, of the unwanted files that a stash holds and no other ref does."""
    if not resolve(scratch, "refs/stash"):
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


def drop_objects(scratch: Scratch, git_dir: Path, unwanted: Collection[str]) -> bool:
    """With the stashes, the reflogs, and the refs that lead to them. False if HEAD needs one."""
    has_head = resolve(scratch, "HEAD")
    if has_head and _lists_any(scratch.git(*_OBJECTS, "HEAD"), unwanted):
        return False
    if _lists_any(_reachable(scratch, git_dir), unwanted):
        scratch.git("read-tree", "HEAD" if has_head else "--empty", env=_index(git_dir))
    kinds = scratch.git("cat-file", "--batch-check", stdin="\n".join(unwanted).encode())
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


_OBJECTS = ("rev-list", "--objects", "--missing=allow-any")


def _reachable(scratch: Scratch, git_dir: Path, *starts: str) -> bytes:
    return scratch.git(*_OBJECTS, "--indexed-objects", *starts, env=_index(git_dir))


def _index(git_dir: Path) -> dict[str, str]:
    return {"GIT_INDEX_FILE": str(git_dir / "index")}


def _lists_any(listing: bytes, objects: Collection[str]) -> bool:
    return any(line.partition(b" ")[0].decode() in objects for line in listing.split(b"\n"))


def _replace_objects(scratch: Scratch, git_dir: Path, listing: bytes) -> None:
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
