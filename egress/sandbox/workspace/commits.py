"""Brings the workload's commits back as a bundle: objects and refs, and nothing that runs."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from egress.sandbox.workspace.changes import Bundle
from egress.sandbox.workspace.git import REF_FILE, GitFailed, GitTimedOut, Scratch
from egress.sandbox.workspace.tree import CHUNK, open_file

_LOOSE = re.compile(r"objects/[0-9a-f]{2}/[0-9a-f]{38,62}")
_PACK = re.compile(r"objects/pack/[\w-]+\.pack")


def note_tips(scratch: Scratch) -> list[str]:
    """What the repository's refs and stashes point to, before the workload has touched it."""
    found = scratch.git("for-each-ref", "--format=%(objectname)").decode().split()
    return sorted({*found, *(oid for _, oid in _unnamed(scratch))})


def hide_from_index(scratch: Scratch, index: Path, left_out: Iterable[str]) -> list[str]:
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


def fill(scratch: Scratch, source: Path, files: list[str], untouched: Container[str]) -> None:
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


def bundle(scratch: Scratch, old: list[str], repository: str, target: Path) -> Bundle | None:
    """None when no ref holds anything new. With no room for a file, `scratch` serves as one."""
    listing = ("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
    pairs = [line.split(b" ", 1) for line in scratch.git(*listing).splitlines()]
    refs = {os.fsdecode(name): oid.decode() for oid, name in pairs}
    # Work that no branch holds gets one, since a fetch takes only branches.
    known = {*old, *refs.values()}
    for name, oid in _unnamed(scratch):
        if oid not in known:
            branch = f"refs/heads/egress-{name}"
            branch += f"-{oid[:12]}" * (branch in refs)
            scratch.git("update-ref", "--no-deref", branch, oid)
            refs[branch] = oid
    moved = [name for name, oid in refs.items() if oid not in old]
    # The workload may have pruned some of the old ones.
    checked = scratch.git("cat-file", "--batch-check", stdin="\n".join(old).encode())
    present = [line.split()[0] for line in checked.splitlines() if not line.endswith(b"missing")]
    span = b"".join([os.fsencode(name) + b"\n" for name in moved] + [b"^%s\n" % p for p in present])
    commits = int(scratch.git("rev-list", "--count", "--stdin", stdin=span)) if moved else 0
    if not commits:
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


def _unnamed(scratch: Scratch) -> list[tuple[str, str]]:
    """A name for HEAD and for each stash, with its commit."""
    stashes = [resolve(scratch, "refs/stash")]
    with suppress(GitFailed):
        stashes += scratch.git("rev-list", "--walk-reflogs", "refs/stash").decode().split()
    found = [("detached", resolve(scratch, "HEAD"))]
    found += [(f"stash-{n}" if n else "stash", oid) for n, oid in enumerate(dict.fromkeys(stashes))]
    return [(name, oid) for name, oid in found if oid]


def resolve(scratch: Scratch, name: str) -> str | None:
    try:
        return scratch.git("rev-parse", "--quiet", "--verify", name).decode().strip()
    except GitFailed:
        return None
