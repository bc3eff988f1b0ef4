"""Which of the host's files a workload may be given."""

import os
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from egress.audit.folder import runs_directory, user_directory
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Mount, Policy
from egress.real_paths import real_path

CLIENT_FILES = "/etc/egress"
WORKSPACE = "/workspace"
ENGINE_PATHS = (
    "/var/run/docker.sock",
    "/run/containerd",
    "/run/docker",
    "/run/podman",
    "/var/lib/docker",
)
KERNEL_PATHS = ("/proc", "/sys", "/dev")


def check_mounts(
    policy: Policy, engine_socket: Path, run_dir: Path | None, *, is_copied: bool = False
) -> None:
    """`is_copied` is for a named sandbox that has its workspace already, and needs no folder."""
    workspace = policy.sandbox.workspace
    if workspace and not is_copied and not Path(workspace).is_dir():
        raise EgressError(f"the workspace {workspace} is not a folder. Mend the path.")
    if workspace and (problem := _link_problem(Path(workspace), policy)):
        raise EgressError(f"cannot copy the workspace {workspace}: {problem}")
    targets = [PurePosixPath(WORKSPACE)] if workspace else []
    for mount in policy.sandbox.mounts:
        target = PurePosixPath(mount.target)
        problem = _source_problem(mount, policy, engine_socket, run_dir)
        if problem := problem or _target_problem(target, targets):
            raise EgressError(f"cannot mount {mount.source} at {mount.target}: {problem}")
        targets.append(target)


def check_for_credentials(mounts: Iterable[Mount], secrets: Mapping[str, Secret]) -> None:
    """`.:/app` also shows `.env`, and whatever git has kept of it."""
    for source in dict.fromkeys(mount.source for mount in mounts) if secrets else ():
        from egress.workspace.credential_search import find_credential

        if found := find_credential(Path(source), secrets):
            raise EgressError(
                f"cannot mount {source}: {found}, and the workload may hold only its dummy. "
                "Take it out, mount something narrower, or use --workspace, which leaves it out."
            )


def unreadable(
    mounts: tuple[Mount, ...], uid: int, gid: int, *, same_ids: bool = True
) -> Iterator[str]:
    """Without `same_ids`, the workload's user is a stranger to all of the host's files."""
    for mount in mounts:
        found = Path(mount.source).stat()
        shift = 6 if found.st_uid == uid else 3 if found.st_gid == gid else 0
        shift *= same_ids
        needed = 0o6 if mount.writable else 0o4
        if uid and found.st_mode >> shift & needed != needed:
            yield (
                f"the workload (user {uid}) may not {'write to' if mount.writable else 'read'} "
                f"{mount.source}. Change its mode, or choose its owner with --user."
            )


def _source_problem(
    mount: Mount, policy: Policy, engine_socket: Path, run_dir: Path | None
) -> str | None:
    source = Path(mount.source)
    try:
        mode = source.stat().st_mode
    except OSError as error:
        return f"{error.strerror}. Create it first, or mend the path."
    if problem := _link_problem(source, policy):
        return problem
    source = real_path(source)
    for path, what in _never_shown(policy, engine_socket, run_dir):
        if _holds(source, path) or source.is_relative_to(real_path(path)):
            return f"that would show the workload {what} ({path}). Mount something narrower."
    in_kernel = any(map(source.is_relative_to, KERNEL_PATHS))
    if (in_kernel and not source.is_relative_to("/dev/shm")) or not (
        stat.S_ISDIR(mode) or stat.S_ISREG(mode)
    ):
        return "only ordinary files and folders can be. For a server, use --host-port."
    if mount.writable:
        for path, what in _never_changed(policy):
            if (whole := _holds(source, path)) or _holds(path, source):
                return (
                    f"it is writable and {'holds' if whole else 'is part of'} {what} ({path}), "
                    "which the next run would obey. "
                    "Leave out :rw, mount something else, or use --workspace."
                )
    if found := _socket_below(source):
        return (
            f"it holds the socket {str(found)!r}, a way out that the gateway does not see. "
            "Remove that, mount something narrower, or use --workspace."
        )
    return None


def _link_problem(source: Path, policy: Policy) -> str | None:
    """An earlier run's workload could have made a link, to choose what this one is shown."""
    writable = [real_path(mount.source) for mount in policy.sandbox.mounts if mount.writable]
    for link in _links_to(source):
        if any(map(link.is_relative_to, writable)):
            return (
                f"the way to it has a link ({link}) inside a writable mount, where a workload "
                "could have put it. Name the real place."
            )
    return None


def _links_to(path: Path) -> set[Path]:
    """Where each link really is that is followed on the way to `path`."""
    links, ways = set(), [path]
    for way in ways:
        for step in filter(os.path.islink, (way, *way.parents)):
            if (link := real_path(step.parent) / step.name) not in links:
                links.add(link)
                ways.append(link.parent / link.readlink())
    return links


def _socket_below(root: Path) -> Path | None:
    """A socket can be connected to even through a read-only mount."""
    folders = [str(root)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
                    continue  # Known from the listing alone, which keeps a large tree quick.
                elif Path(entry.path).is_socket():
                    return Path(entry.path)
    return None


def _never_shown(
    policy: Policy, engine_socket: Path, run_dir: Path | None
) -> Iterator[tuple[Path, str]]:
    from egress.audit.keys import key_directory  # Slow to import, and only mounts need it.

    for path in (engine_socket, *map(Path, ENGINE_PATHS)):
        yield path, "the container engine's socket or data"
    yield key_directory(), "the signing key"
    yield runs_directory().parent, "the run folders"
    if run_dir:
        yield run_dir, "the run folder"
    for entry in runs_directory().glob("*"):
        if entry.is_symlink() and (entry / "audit.jsonl").exists():
            yield entry.resolve(), "a run folder"
    for binding in policy.credentials:
        for origin in binding.origins:
            if origin.kind == "file":
                yield Path(origin.value), f"the credential {binding.name}"


def _never_changed(policy: Policy) -> Iterator[tuple[Path, str]]:
    for name in policy.files:
        yield Path(name), "the policy or a file that it reads"
    for ceiling in policy.ceilings:
        for name in ceiling.policy.files:
            yield Path(name), "a ceiling or a file that it reads"
    for name in policy.upstream.ca:
        yield Path(name), "a certificate that the policy trusts"
    yield user_directory("XDG_CACHE_HOME", ".cache"), "Egress's cache"
    yield user_directory("XDG_CONFIG_HOME", ".config"), "Egress's settings"
    for path in _own_code():
        yield path, "Egress itself"


def _own_code() -> Iterator[Path]:
    """All that runs as Egress on the host, or is built into its images."""
    from importlib import metadata, resources  # Slow to import, and only writable mounts need it.

    yield Path(__file__).parents[1]
    # In a checkout these lie beside the package.
    for part in ("addons", "allowlists", "compose"):
        yield Path(str(resources.files(f"egress.{part}") / "__init__.py")).parent
    # The gateway's image installs what the metadata requires.
    for file in metadata.files("egress") or ():
        if file.name in ("METADATA", "PKG-INFO"):
            yield Path(file.locate()).parent
    yield from (Path(sysconfig.get_path(name)) for name in ("stdlib", "scripts"))
    yield from (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    yield from (Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"))


def _holds(source: Path, path: Path) -> bool:
    """Also if it holds only a link on the way there, which could be turned elsewhere."""
    places = (real_path(path), *(link.parent for link in _links_to(path.absolute())))
    return any(_same(source, step) for place in places for step in (place, *place.parents))


def _same(one: Path, other: Path) -> bool:
    """By inode, as a hard link or a bind mount gives one thing two names."""
    try:
        return one.samefile(other)
    except OSError:
        return False


def _target_problem(target: PurePosixPath, taken: list[PurePosixPath]) -> str | None:
    ours, reserved = PurePosixPath(CLIENT_FILES), (CLIENT_FILES, "/proc", "/sys")
    if not target.is_absolute() or ".." in target.parts:
        return "the place in the sandbox must be an absolute path."
    if target in taken:
        return "something else is mounted there."
    if ours.is_relative_to(target) or any(map(target.is_relative_to, reserved)):
        return "the sandbox needs that place itself. Choose another, such as /data."
    return None
