"""A live run's own folder. Its lock dies with the process, and so tells live runs from dead."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from egress.audit.folder import runs_directory, writing_state

LABEL = "egress.lease"
RUN_LABEL = "egress.run"
ROLE_LABEL = "egress.role"
HOLDER_LABEL = "egress.holder"
"""Whose run it is, as many machines and users can share an engine."""
CLUSTER_NOTE = "cluster.json"
"""In the lock's folder of a run on Kubernetes, which no engine can clean up after."""
CLEANER = 'read -r x || for s in 1 2 5 20 60; do [ -e "$0" ] || break; "$@"; sleep $s; done'
"""It tries again while the folder is there, which another user's cleanup may have been holding."""


def run_locks_directory() -> Path:
    return runs_directory().parent / "live"


@cache
def this_holder() -> str:
    """Stands for this user on this machine, and names neither."""
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    return hashlib.sha256(repr((os.uname().nodename, machine, os.getuid())).encode()).hexdigest()[
        :16
    ]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Takes turns with other processes."""
    with writing_state():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def start_detached(*command: str | Path) -> subprocess.Popen[bytes]:
    """A process that outlives us, and learns of our end by its input closing."""
    return subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class RunLock:
    """Holds the run's socket and its notes for a cleanup. The engine's objects carry its path."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path = path
        self.run = ""
        """The run's id, once it has one. Its networks are made before that."""
        self._lock = lock
        self._cleaner: subprocess.Popen[bytes] | None = None

    @classmethod
    def new(cls) -> "RunLock":
        with writing_state():
            run_locks_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
            path = run_locks_directory().resolve() / os.urandom(6).hex()
            # Under another name until it is locked, or a cleanup could take it for a dead run's.
            hidden = path.with_name(f".{path.name}")
            hidden.mkdir(mode=0o700)
        lock = os.open(hidden, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        return cls(hidden.rename(path), lock)

    @classmethod
    def if_dead(cls, path: Path, *, own: bool = True) -> "RunLock | None":
        """Takes over a dead run's lock. FileNotFoundError if it is gone altogether.

        Another state folder's is only shared, so that its owner still sees that the run is dead.
        """
        if (lock := _share_if_free(path)) is None:
            return None
        if own:
            fcntl.flock(lock, fcntl.LOCK_EX)  # It waits for all who share it.
        return cls(path, lock)

    def labels(self, role: str) -> dict[str, str]:
        own = {LABEL: str(self.path), RUN_LABEL: self.run, ROLE_LABEL: role}
        return own | {HOLDER_LABEL: this_holder()}

    def name(self, role: str) -> str:
        return f"egress-{self.run or self.path.name}-{role}"

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(exist_ok=True)
        return self.path / name

    def clean_if_killed(self) -> None:
        """For what cannot wait for the next run. A shell waits for its input to close."""
        # -P: the current folder may be one that the workload can write modules in.
        clean = [sys.executable, "-P", "-m", "egress", "clean", "--backend", "docker"]
        self._cleaner = self._cleaner or start_detached("/bin/sh", "-c", CLEANER, self.path, *clean)

    def end(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.abandon()

    def abandon(self) -> None:
        """Leaves what is there for a later cleanup."""
        os.close(self._lock)
        if self._cleaner:
            self._cleaner.communicate(b"done\n")


def is_held(path: Path) -> bool:
    try:
        lock = _share_if_free(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if lock is not None:
        os.close(lock)
    return lock is None


def _share_if_free(path: Path) -> int | None:
    """Shared, so that one process's look at a dead run does not make it seem live to another."""
    try:
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except PermissionError:
        return None  # Another user's, and theirs to judge.
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
