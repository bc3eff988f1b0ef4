"""Brings the workload's commits back as a bundle: objects and refs, and nothing that runs."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from egress.workspace.changes import Bundle
from egress.workspace.git import REF_FILE, GitFailed, GitTimedOut, ScratchRepository
from egress.workspace.tree import CHUNK, open_file, remove, transfer

_LOOSE = re.compile(r"objects/[0-9a-f]{2}/[0-9a-f]{38,62}")
_PACK = re.compile(r"objects/pack/[\w-]+\.pack")
_LFS_OBJECT = re.compile(r"lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}")
_OBJECT_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")
WORKTREE_HEAD = re.compile(r"worktrees/[^/]+/HEAD")


def note_tips(scratch: ScratchRepository) -> list[str]:
    """What the repository's refs and stashes point to."""
    found = scratch.git("for-each-ref", "--format=%(objectname)").decode().split()
    return sorted({*found, *(oid for _, oid in _unnamed(scratch))})


def fill(
    scratch: ScratchRepository, source: Path, files: list[str], untouched: Container[str]
) -> None:
    """Takes no index, graph or alternate that the workload wrote: git checks its packs anew."""
    scratch.take(name for name in files if REF_FILE.fullmatch(name) or _LOOSE.fullmatch(name))
    if "reftable/tables.list" in files:
        # git opens the paths in it, and deletes them when it compacts.
        with open_file(source / "reftable/tables.list") as file:
            if b"/" in file.read(CHUNK) or file.read(1):
                raise GitFailed("its list of ref tables points elsewhere")
    foreign = []
    for pack in filter(_PACK.fullmatch, files):
        index = pack.removesuffix("pack") + "idx"
        if pack in untouched and index in untouched:
            scratch.take((pack, index))
        else:
            foreign.append(pack)
    for pack in foreign:
        scratch.take([pack])
        try:
            scratch.git("index-pack", pack)
        except GitTimedOut:
            raise
        except GitFailed:
            # A pack that was being written when the run stopped is no reason to lose the rest.
            (scratch.path / pack).unlink()


def detached_worktrees(scratch: ScratchRepository, source: Path, files: Iterable[str]) -> list[str]:
    """The commits of the linked worktrees, among these files, that are on no branch."""
    found = []
    for name in sorted(filter(WORKTREE_HEAD.fullmatch, files)):
        with open_file(source / name) as file:
            head = file.read(100).strip()
        if _OBJECT_ID.fullmatch(head) and (oid := scratch.resolve(f"{head.decode()}^{{commit}}")):
            found.append(oid)
    return found


def take_lfs_objects(scratch: ScratchRepository, source: Path, files: Iterable[str]) -> None:
    """A commit holds only pointers to them. One that its name does not fit is no object."""
    for name in filter(_LFS_OBJECT.fullmatch, files):
        with open_file(source / name) as file:
            if name.endswith(transfer(file, None)[1]):
                scratch.take([name])


def keep_lfs_objects(scratch: ScratchRepository, folder: Path) -> str:
    """Moves them into that folder, and gives its name, or nothing if there are none."""
    remove(folder)
    if not (scratch.path / "lfs").exists():
        return ""
    folder.mkdir()
    (scratch.path / "lfs").rename(folder / "lfs")
    return folder.name


def bundle(
    scratch: ScratchRepository, old: list[str], worktrees: list[str], repository: str, target: Path
) -> Bundle | None:
    """None when no ref holds anything new. With no room for a file, `scratch` serves as one."""
    listing = ("for-each-ref", "--format=%(objectname) %(refname)")
    listed = scratch.git(*listing, "refs/heads", "refs/tags", "refs/notes")
    pairs = [line.split(b" ", 1) for line in listed.splitlines()]
    refs = {os.fsdecode(name): oid.decode() for oid, name in pairs}
    # The workload may have pruned some of the old ones.
    checked = scratch.described(old)
    present = [line.split()[0] for line in checked.splitlines() if not line.endswith(b"missing")]
    not_old = b"".join(b"^%s\n" % oid for oid in present)

    # Work that no branch holds gets one, since a fetch takes only branches.
    def add_branch(name: str, oid: str) -> None:
        branch = f"refs/heads/egress-{name}"
        branch += f"-{oid[:12]}" * (branch in refs)
        scratch.git("update-ref", "--no-deref", branch, oid)
        refs[branch] = oid

    known = {*old, *(oid for name, oid in refs.items() if name.startswith("refs/heads/"))}
    for name, oid in (*_unnamed(scratch), *_numbered("worktree", worktrees)):
        if oid not in known:
            add_branch(name, oid)
    tags = [oid for name, oid in refs.items() if name.startswith("refs/tags/") and oid not in old]
    for name, oid in _numbered("tagged", _only_tagged(scratch, tags, not_old)):
        add_branch(name, oid)
    moved = [name for name, oid in refs.items() if oid not in old]
    span = b"".join(os.fsencode(name) + b"\n" for name in moved) + not_old
    commits = int(scratch.git("rev-list", "--count", "--stdin", stdin=span)) if moved else 0
    # An annotated tag is work too, even on an old commit.
    if not commits and not (tags and b" tag " in scratch.described(tags)):
        return None
    # A killed git leaves its lock behind.
    Path(f"{target}.lock").unlink(missing_ok=True)
    try:
        scratch.git("bundle", "create", str(target), "--stdin", stdin=span)
    except OSError:
        return Bundle(repository, scratch.path.name, tuple(moved), commits, known=bool(old))
    heads = scratch.git("bundle", "list-heads", str(target)).splitlines()
    names = tuple(os.fsdecode(line.partition(b" ")[2]) for line in heads)
    return Bundle(repository, target.name, names, commits, known=bool(old))


def _unnamed(scratch: ScratchRepository) -> list[tuple[str, str]]:
    """A name for HEAD and for each stash, with its commit."""
    stashes = [scratch.resolve("refs/stash")]
    with suppress(GitFailed):
        stashes += scratch.git("rev-list", "--walk-reflogs", "refs/stash").decode().split()
    head = scratch.resolve("HEAD")
    return _numbered("detached", [head]) + _numbered("stash", stashes)


def _numbered(name: str, commits: Iterable[str | None]) -> list[tuple[str, str]]:
    distinct = filter(None, dict.fromkeys(commits))
    return [(f"{name}-{n}" if n else name, oid) for n, oid in enumerate(distinct)]


def _only_tagged(scratch: ScratchRepository, tags: list[str], not_old: bytes) -> list[str]:
    """The tips of the new commits that these tags hold and no branch does."""
    if not tags:
        return []
    wanted = "".join(f"{oid}\n" for oid in tags).encode() + not_old
    listed = scratch.git("rev-list", "--parents", "--stdin", "--not", "--branches", stdin=wanted)
    lines = [line.split() for line in listed.decode().splitlines()]
    parents = {parent for line in lines for parent in line[1:]}
    return [line[0] for line in lines if line[0] not in parents]
