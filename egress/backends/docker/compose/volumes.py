"""What of the host the services are given. The rules are those of a sandbox's mounts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from egress.backends.docker.compose.program import ComposeProject
from egress.backends.docker.compose.settings import Settings, is_plain
from egress.backends.docker.engine import DockerEngine
from egress.errors import EgressError
from egress.launch.prepare import Prepared
from egress.policy.model import Mount, Policy
from egress.sandbox import real_values
from egress.sandbox.mounts import check_mounts

LARGEST_FILE = 2**20


class Volumes(NamedTuple):
    binds: tuple[Mount, ...]
    files: tuple[Mount, ...]
    """Secrets and configs, which Compose mounts by itself."""
    named: tuple[Mount, ...]
    others: list[str | Settings]
    """Every entry of `volumes` that is no bind, as it was written."""

    @property
    def mounts(self) -> tuple[Mount, ...]:
        return (*self.binds, *self.files, *self.named)


def read_volumes(project: ComposeProject, service: Settings) -> Volumes:
    binds, named, others = [], [], []
    for entry in service.get("volumes") or ():
        kind, source, target, writable = _parse(entry)
        mount = Mount(_literal(source), _literal(target), writable)
        if kind == "bind":
            binds.append(mount)
            continue
        if kind not in ("volume", "tmpfs"):
            raise EgressError(f"the mount at {target} must be a bind, a volume or a tmpfs.")
        others.append(entry)
        named += [replace(mount, source=_volume_name(project, source))] if source else []
    return Volumes(tuple(binds), tuple(_files(project, service)), tuple(named), others)


def check_volumes(
    engine: DockerEngine,
    project: ComposeProject,
    volumes: Volumes,
    policy: Policy,
    run_dir: Path | None,
) -> None:
    mounts = (*policy.sandbox.mounts, *volumes.binds, *volumes.files)
    policy = replace(
        policy,
        files=(*policy.files, *map(str, project.inputs)),
        sandbox=replace(policy.sandbox, mounts=mounts),
    )
    check_mounts(policy, engine.socket, run_dir)
    for mount in mounts:
        if not mount.writable and (below := _mounted_below(Path(mount.source).resolve())):
            raise EgressError(
                f"cannot mount {mount.source} read-only: Compose would leave {below} writable, "
                "which is a mount of its own. Mount something narrower."
            )
    for mount in volumes.named:
        found = engine.volume(mount.source)
        if found and not is_plain({"driver": found["Driver"], "driver_opts": found["Options"]}):
            raise EgressError(
                f"the volume {mount.source} was made with a driver or options, which can lead to "
                "the host or to a server. Use a plain volume."
            )


def check_files(files: Iterable[Path], sources: list[Path], prepared: Prepared) -> None:
    """`.:/app:ro` also shows `.env`, where Compose's users keep their keys."""
    for file in filter(Path.is_file, (*files, *sources)):
        shown = any(map(file.resolve().is_relative_to, sources))
        if not shown or file.stat().st_size > LARGEST_FILE or not os.access(file, os.R_OK):
            continue
        content = file.read_bytes()
        for name, secret in prepared.secrets.items():
            real = secret.reveal()
            if real == content.strip() or (real_values.is_distinctive(real) and real in content):
                raise EgressError(
                    f"{file} holds the real {name}, and a service would see that file. "
                    "Take it out of the file, or mount something narrower."
                )


def check_nesting(mounts: Sequence[Mount]) -> None:
    """The engine follows a source's path anew at each start, while other services are running."""
    writable = {Path(mount.source).resolve() for mount in mounts if mount.writable}
    for mount in mounts:
        source = Path(mount.source)
        for parent in (*source.parents, *source.resolve().parents):
            if parent.resolve() in writable:
                raise EgressError(
                    f"cannot mount {source}: a service may write to {parent}, and could put a link "
                    "to any folder of the host in its place. Mount only one of the two."
                )


def _parse(entry: str | Settings) -> tuple[str, str, str, bool]:
    if not isinstance(entry, str):
        return entry["type"], entry.get("source", ""), entry["target"], not entry.get("read_only")
    if ":" not in entry:
        return "volume", "", entry, True
    source, target, *flags = entry.split(":")
    writable = "ro" not in "".join(flags).split(",")
    return "bind" if "/" in source else "volume", source, target, writable


def _files(project: ComposeProject, service: Settings) -> Iterator[Mount]:
    for kind, folder in (("secrets", "/run/secrets"), ("configs", "/")):
        for use in service.get(kind) or ():
            name = use if isinstance(use, str) else use["source"]
            target = name if isinstance(use, str) else use.get("target") or name
            if file := project.model.get(kind, {}).get(name, {}).get("file"):
                yield Mount(_literal(file), str(Path(folder, target)))


def _volume_name(project: ComposeProject, key: str) -> str:
    volume = project.model.get("volumes", {}).get(key) or {}
    return str(volume.get("name") or (key if volume.get("external") else f"{project.name}_{key}"))


def _mounted_below(source: Path) -> Path | None:
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        point = Path(os.fsdecode(line.split()[1].replace(rb"\040", b" ")))
        if source in point.parents:
            return point
    return None


def _literal(text: str) -> str:
    return text.replace("$$", "$")
