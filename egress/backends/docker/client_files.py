"""The files that a workload finds in CLIENT_FILES, which last for one run.

They are in a volume that it has read-only, so that not even root changes them and no image keeps
them. The engine writes a volume only through a container that may, which is the gateway's.
"""

import posixpath
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.files import put
from egress.backends.docker.volumes import create_volume, volume_mount
from egress.in_container.processes import PAUSE_PROGRAM
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.mounts import CLIENT_FILES
from egress.sandbox.run_lock import RunLock

IN_GATEWAY = "/egress/clients"
PAUSE_NAME = posixpath.relpath(PAUSE_PROGRAM, CLIENT_FILES)


class ClientVolume:
    def __init__(self, engine: DockerEngine, run_lock: RunLock) -> None:
        self._engine, self._name = engine, f"egress-{run_lock.path.name}-clients"
        create_volume(engine, self._name, run_lock.labels("clients"))

    @property
    def for_gateway(self) -> dict[str, Any]:
        return volume_mount(self._name, IN_GATEWAY, writable=True)

    @property
    def for_workload(self) -> dict[str, Any]:
        return volume_mount(self._name, CLIENT_FILES)

    def add(self, gateway: str, files: Mapping[str, bytes]) -> None:
        folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"."}
        entries = {f"/{folder}": FileEntry(None, 0o755) for folder in sorted(folders)}
        for name, content in files.items():
            entries[f"/{name}"] = FileEntry(content, 0o755 if name == PAUSE_NAME else 0o644)
        put(self._engine, gateway, entries, below=IN_GATEWAY)
