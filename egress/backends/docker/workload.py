"""The workload's container: what it is given, and what it is denied."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError

from egress.backends.docker import files
from egress.backends.docker.account import Account
from egress.backends.docker.engine import DockerEngine, bind, explained
from egress.backends.docker.files import FileEntry
from egress.backends.docker.gateway_containers import CONFINED
from egress.backends.docker.pause_program import pause_program
from egress.errors import EgressError
from egress.in_container.processes import PAUSE_PROGRAM
from egress.policy.model import SandboxSettings
from egress.sandbox.mounts import CLIENT_FILES, WORKSPACE
from egress.sandbox.run_lock import RunLock

ROOT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID")
"""What apt and dpkg need under `--user root`. None of them reaches the network."""
NOT_FOUND, NOT_RUNNABLE = 127, 126


class CannotRun(EgressError):
    """The command is not in the image, or is no program. `status` is what a shell would give."""

    def __init__(self, why: str, status: int) -> None:
        super().__init__(why)
        self.status = status


def cannot_run(explanation: str) -> CannotRun | None:
    """From the runtime's long message, which has the only sign of which it was."""
    _, marker, why = explanation.partition("exec: ")
    if not marker:
        return None
    missing = "not found" in why or "no such file" in why
    why = why.strip().removesuffix(": unknown")
    return CannotRun(f"cannot run {why}", NOT_FOUND if missing else NOT_RUNNABLE)


def provide(root: Path, content: Mapping[str, bytes], mode: int = 0o644) -> None:
    """Writes files that any user can read, whatever our umask is."""
    for name, data in content.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(mode)
        for folder in Path(name).parents:
            (root / folder).chmod(0o755)


class Workload:
    def __init__(
        self,
        engine: DockerEngine,
        run_lock: RunLock,
        *,
        image: str,
        tripwire: str,
        settings: SandboxSettings,
        account: Account,
        env: Mapping[str, str],
        placed: Mapping[str, str],
        workspace: Path | None,
        folder: str,
        command: Sequence[str] | None,
        terminal: bool,
    ) -> None:
        """With no `command` it only waits, for commands to be run beside it.

        `placed` names the client files that must also appear at a path of their own.
        """
        self._engine = engine
        self._ended = False
        self.account = account
        self.folder = WORKSPACE if workspace else folder
        self._client_files = run_lock.folder("clients")
        self._client_files.chmod(0o755)
        mounts = [bind(self._client_files, CLIENT_FILES)]
        mounts += [bind(workspace, WORKSPACE, writable=True)] if workspace else []
        mounts += [
            bind(Path(m.source).resolve(), m.target, writable=m.writable) for m in settings.mounts
        ]
        taken = {mount.target for mount in settings.mounts}
        for target in placed.keys() - taken:
            self.provide({placed[target]: b""})  # Its content comes later, into the same file.
            mounts.append(bind(self._client_files / placed[target], target))
        process: dict[str, Any] = {"Cmd": list(command or ()), "OpenStdin": True, "StdinOnce": True}
        if command is None:
            self.provide({posixpath.basename(PAUSE_PROGRAM): pause_program()}, mode=0o755)
            process = {"Entrypoint": [PAUSE_PROGRAM], "Cmd": []}
        self.id = engine.create(
            run_lock.name("workload"),
            image=image,
            Labels=run_lock.labels("workload"),
            User=f"{account.uid}:{account.gid}",
            Env=[f"{name}={value}" for name, value in env.items()],
            WorkingDir=self.folder,
            Tty=terminal,
            host=_confinement(settings, account, tripwire) | {"Mounts": mounts},
            **process,
        )
        self._mounted = [mount["Target"] for mount in mounts]

    def provide(self, content: Mapping[str, bytes], mode: int = 0o644) -> None:
        """Puts files in the workload's read-only folder of settings."""
        provide(self._client_files, content, mode)

    def start(self) -> None:
        with explained("start the workload"):
            try:
                self._engine.api.start(self.id)
            except APIError as error:
                raise (cannot_run(str(error.explanation)) or error) from None

    def signal(self, number: int) -> None:
        # It may have just ended; and if the engine is gone, waiting for it says so.
        if not self._ended:
            with suppress(OSError):
                self._engine.api.kill(self.id, int(number))

    def resize(self, columns: int, rows: int) -> None:
        with suppress(OSError):
            self._engine.api.resize(self.id, height=rows, width=columns)

    def wait(self) -> int:
        with explained("wait for the workload"):
            status = int(self._engine.api.wait(self.id, timeout=None)["StatusCode"])
        self._ended = True
        return status

    def ran_out_of_memory(self) -> bool:
        with explained("ask how the workload ended"):
            return bool(self._engine.api.inspect_container(self.id)["State"]["OOMKilled"])

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.folder, path)).lstrip("/")

    def add_files(self, wanted: Mapping[str, FileEntry]) -> None:
        """To the container's own, before it starts, as far as its image and its mounts let us."""
        entries = files.outside(self._mounted, wanted)
        try:
            if entries:
                files.put(self._engine, self.id, entries)
        except EgressError:
            # /home or /etc is a link to nowhere, say. The image still runs, as under docker.
            for path, entry in entries.items():
                with suppress(EgressError):
                    files.put(self._engine, self.id, {path: entry})


def _confinement(settings: SandboxSettings, account: Account, tripwire: str) -> dict[str, Any]:
    limits = settings.limits
    return CONFINED | {
        "CapAdd": list(ROOT_CAPABILITIES) if account.uid == 0 else [],
        "NetworkMode": f"container:{tripwire}",
        # The kernel kills the workload when the tripwire ends, whatever became of us.
        "PidMode": f"container:{tripwire}",
        "IpcMode": "private",
        # The engine takes no more than there are, the kernel no less than 0.01, and 0 is no limit.
        "NanoCpus": int(min(max(limits.cpus, 0.01), os.cpu_count() or 1) * 10**9),
        "Memory": limits.memory,
        "MemorySwap": limits.memory,
        "PidsLimit": limits.pids,
    }
