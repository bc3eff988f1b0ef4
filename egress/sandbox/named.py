"""A named sandbox's folder: what it remembers between starts, and who may start it."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from egress.audit.folder import (
    LAST_RUN,
    SANDBOX_RECORD,
    RunFolder,
    sandboxes_directory,
    writing_state,
)
from egress.audit.reader import last_line, start_record
from egress.errors import EgressError
from egress.sandbox.run_lock import is_held, locked

VERSION = 1
LONGEST_NAME = 63
_LAST_ID = "last-run-id"
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{LONGEST_NAME - 1}}}")
_RUN_ID = re.compile(r"[0-9a-f]{12}")


class Choices(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the user asked for, in the words of the flags."""

    policy: tuple[str, ...] = ()
    mapping: dict[str, Any] | None = None
    """A policy that is no file, as the Python API takes it."""
    mapping_folder: str = "/"
    base: dict[str, Any] | None = None
    """An agent's part. The user's policy includes it, so the user's single values win."""
    base_folder: str = "/"
    allow: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()
    backend: str | None = None
    namespace: str | None = None
    runtime: str | None = None
    image: str | None = None
    user: str | None = None
    workspace: str | None = None
    mounts: tuple[str, ...] = ()
    env: dict[str, str] = {}
    host_ports: tuple[str, ...] = ()
    publish: tuple[str, ...] = ()
    limits: dict[str, str | float] = {}
    uplink: str | None = None
    ceilings: tuple[str, ...] = ()


class Remembered(Struct, frozen=True, kw_only=True):
    """The content of sandbox.json."""

    v: int = VERSION
    created: str
    choices: Choices
    policy_texts: dict[str, str] = {}
    """Each policy file and include by its path, as it was when the user named it."""
    image: str | None = None
    user: str | None = None
    workspace: str | None = None
    """These three are those of the first start, whose files the sandbox holds."""
    dummies: dict[str, str] = {}


class NamedSandbox:
    """It need not exist. The back end and the workspace keep their own files in its folder."""

    def __init__(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise EgressError(
                f"{name[:80]!a} cannot name a sandbox. Use up to {LONGEST_NAME} letters, digits "
                "and the signs _ . -, and begin with a letter or a digit."
            )
        if _RUN_ID.fullmatch(name):
            raise EgressError(f"{name} could be a run's id. Choose another name.")
        self.name = name
        self.path = sandboxes_directory() / name
        self._record = self.path / SANDBOX_RECORD
        self.tokens_file = self.path / "tokens.json"
        """The real tokens of its minted credentials. No workload is ever shown this folder."""
        self._run_lock = self.path / "run-lock"
        self._claim: int | None = None

    @classmethod
    def existing(cls, name: str) -> "NamedSandbox":
        if not (found := cls.find(name)):
            raise EgressError(f"there is no sandbox named {name!a}. `egress ps --all` lists them.")
        return found

    @classmethod
    def find(cls, name: str) -> "NamedSandbox | None":
        with suppress(EgressError):
            return found if (found := cls(name)).exists() else None
        return None

    @classmethod
    def all(cls) -> "list[NamedSandbox]":
        found = (cls.find(path.name) for path in sorted(sandboxes_directory().glob("[!.]*")))
        return [each for each in found if each]

    def exists(self) -> bool:
        return self._record.exists()

    def remembered(self) -> Remembered:
        try:
            fields = json.loads(self._record.read_bytes())
            if fields["v"] > VERSION:
                raise EgressError(f"the sandbox {self.name} is from a newer Egress. Upgrade.")
            return msgspec.convert(fields, Remembered)
        except (ValueError, TypeError, KeyError) as error:
            raise EgressError(
                f"{self._record} is damaged ({error}). Restore it from a copy, or remove the "
                f"sandbox with `egress rm {self.name}`."
            ) from None

    def remember(self, remembered: Remembered) -> None:
        from egress.workspace.changes import write_json  # `egress exec` does without it.

        with writing_state():
            write_json(self._record, remembered)

    @property
    def last_run(self) -> RunFolder | None:
        """The live one, if there is one. Its folder may have been deleted since."""
        try:
            return RunFolder((self.path / LAST_RUN).readlink())
        except FileNotFoundError:
            return None

    @property
    def run_lock(self) -> Path | None:
        """That of a start which is live, or which died and has not been cleaned up after."""
        return self._run_lock.readlink() if self._run_lock.exists() else None

    def is_running(self) -> bool:
        return bool((path := self.run_lock) and is_held(path))

    def note_run_lock(self, path: Path) -> None:
        _link(self._run_lock, path)

    def note_run(self, run: str, folder: RunFolder) -> None:
        _link(self.path / _LAST_ID, Path(run))
        _link(self.path / LAST_RUN, folder.path)

    def link_to_last_log(self) -> dict[str, str]:
        """The next start record's `previous` fields. Only the id, if that log has been deleted."""
        if not (folder := self.last_run):
            return {}
        link = {"previous": str((self.path / _LAST_ID).readlink())}
        with suppress(OSError):
            # A folder that was named with --run-dir may since have been given to another run.
            if start_record(folder.log).run == link["previous"] and (line := last_line(folder.log)):
                link["previous_sha256"] = hashlib.sha256(line).hexdigest()
        return link

    def claim(self) -> None:
        """The right to start or remove it, until `release` or the end of this process."""
        # So that nobody takes away the folder between our making it and locking it.
        with locked(sandboxes_directory()):
            with writing_state():
                self.path.mkdir(mode=0o700, exist_ok=True)
            claim = os.open(self.path, os.O_RDONLY)
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(claim)
                name = self.name
                raise EgressError(
                    f"the sandbox {name} is already running. Use `egress exec {name} -- COMMAND` "
                    f"or `egress attach {name}`, or end it with `egress stop {name}`."
                ) from None
        self._claim = claim

    def release(self) -> None:
        """A first start that was refused leaves no folder."""
        if self._claim is not None:
            with locked(sandboxes_directory()):
                with suppress(OSError):
                    self.path.rmdir()
                os.close(self._claim)
            self._claim = None

    def delete(self) -> None:
        """It needs the claim, and ends it. The name is free at once, even if we are killed."""
        from egress.workspace.tree import remove

        doomed = self.path.with_name(f".{self.name}.{os.urandom(4).hex()}")
        with locked(sandboxes_directory()), suppress(FileNotFoundError):
            self.path.rename(doomed)
        if self._claim is not None:
            os.close(self._claim)
            self._claim = None
        if doomed.exists() and not remove(doomed):
            raise EgressError(f"cannot remove {doomed}. Check who owns its files.")

    @contextmanager
    def files_locked(self) -> Iterator[None]:
        """Held by a start until the run's socket answers, and by whatever works on the files."""
        lock = os.open(self.path / "files.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def _link(link: Path, target: Path) -> None:
    draft = link.with_suffix(".draft")
    with writing_state():
        draft.unlink(missing_ok=True)
        draft.symlink_to(target)
        draft.replace(link)
