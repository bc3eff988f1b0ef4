"""Which of the host's folders the engine sees. A path alone proves nothing.

Its machine may have no such folder, or another of the same name. So a container of ours is given
the folder, and says what it found.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from egress.audit.folder import user_directory
from egress.backends.docker.engine import CONFINED, bind, explained
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.images.catalog import python
from egress.errors import EgressError
from egress.in_container.identify import Identity, identify
from egress.policy.model import Mount

_ABSENT = ("does not exist", "no such file", "not shared", "permission denied", "mounts denied")
"""How the engines say that they cannot reach a bind's source."""


def is_shared(own: OwnContainers, folder: Path) -> bool:
    """Whether the engine has this very folder, on this kernel and with our user ids."""
    engine, folder = own.engine, folder.resolve()
    if not engine.seems_local or engine.about.remaps_users or engine.about.has_selinux:
        return False
    ours = identify(folder)
    # What holds for one run's folder holds for those beside it.
    proof = _proof(own, "beside", folder.parent, identify(folder.parent).inode, ours.device)
    if proof.exists():
        return True
    seen = _look(own, [folder])
    if not seen or not _is_same_inode(seen[0], ours) or seen[0].owner != ours.owner:
        return False
    _keep(proof)
    return True


def check_visible(own: OwnContainers, mounts: Sequence[Mount]) -> None:
    """Raises unless the engine has each source, and can let the workload write where it may."""
    before = {mount: identify(mount.source) for mount in mounts}
    proofs = {
        mount: _proof(own, Path(mount.source).resolve(), mount.writable, ours._replace(changed=0))
        for mount, ours in before.items()
    }
    if not (due := [mount for mount in before if not proofs[mount].exists()]):
        return
    together = _look(own, [Path(mount.source).resolve() for mount in due])
    for number, mount in enumerate(due):
        seen = together[number : number + 1] or _look(own, [Path(mount.source).resolve()])
        now = identify(mount.source)
        if problem := _problem(own, mount, seen[0] if seen else None, before[mount], now):
            raise EgressError(f"cannot mount {mount.source} at {mount.target}: {problem}")
        if own.engine.seems_local and _is_same_inode(seen[0], now):
            _keep(proofs[mount])


def _problem(
    own: OwnContainers, mount: Mount, seen: Identity | None, before: Identity, after: Identity
) -> str | None:
    about = own.engine.about
    fix = "Use --workspace, which copies a folder in, or share this one with the engine's machine."
    if seen is None:
        return f"the engine at {about.address} cannot see it. {fix}"
    if not before.changed <= seen.changed <= after.changed:
        return f"the engine at {about.address} has something else at that path. {fix}"
    if mount.writable and about.remaps_users and not (about.is_rootless and seen.owner == 0):
        return (
            f"the engine at {about.address} gives its containers other user ids, and none of them "
            "owns it. Leave out :rw, or use --workspace."
        )
    return None


def _is_same_inode(one: Identity, other: Identity) -> bool:
    return (one.device, one.inode) == (other.device, other.inode)


def _look(own: OwnContainers, paths: Sequence[Path]) -> list[Identity]:
    """What the engine has at those paths. Nothing, if it lacks one of them."""
    engine, errors = own.engine, bytearray()
    mounts = [bind(path, f"/seen/{number}") for number, path in enumerate(paths)]
    try:
        container = engine.create(
            None,
            image=own.image,
            Cmd=python("identify", *(mount["Target"] for mount in mounts)),
            User="0:0",
            Labels=own.run_lock.labels("identify"),
            host=CONFINED | {"Mounts": mounts, "NetworkMode": "none"},
        )
        try:
            with closing(engine.attach(container)) as streams, explained("look at a folder"):
                engine.api.start(container)
                seen = [Identity(*map(int, line.split())) for line in streams.lines(errors)]
        finally:
            engine.remove(container)
    except EgressError as error:
        if any(words in str(error).lower() for words in _ABSENT):
            return []
        raise
    return seen if len(seen) == len(paths) else []


def _proof(own: OwnContainers, *facts: object) -> Path:
    """A file that exists once the engine has shown an inode of this kernel's, to spare a look."""
    text = repr((own.engine.about.id, os.uname().nodename, os.getuid(), *map(str, facts)))
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    return user_directory("XDG_CACHE_HOME", ".cache") / "shared-folders" / name


def _keep(proof: Path) -> None:
    with suppress(OSError):
        proof.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        proof.touch()
