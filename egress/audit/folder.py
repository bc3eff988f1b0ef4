"""Run folders: making one, and finding one again."""

import contextlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from egress.audit.reader import first_record
from egress.errors import EgressError

LOG_NAME = "audit.jsonl"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / LOG_NAME

    @property
    def policy(self) -> Path:
        return self.path / "policy.yaml"

    @property
    def ca(self) -> Path:
        return self.path / "ca.pem"

    @property
    def env(self) -> Path:
        return self.path / "env"

    @property
    def started_in(self) -> Path:
        """Holds the path of the folder from which the run was started."""
        return self.path / "started-in"


def new_run_id() -> str:
    """Random from its first character on, so that a short prefix is enough to name a run."""
    return os.urandom(6).hex()


def user_directory(variable: str, default: str) -> Path:
    """Egress's folder in an XDG base directory. The spec says to ignore a relative path."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "egress"


def runs_directory() -> Path:
    """Holds a folder for each run, or a link to it if the run was given a folder elsewhere."""
    return user_directory("XDG_STATE_HOME", ".local/state") / "runs"


def create_run_folder(run: str, at: Path | None) -> RunFolder:
    entry = runs_directory() / run
    path = entry if at is None else at.resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(path.iterdir()):
            state = "already holds a run" if RunFolder(path).log.exists() else "is not empty"
            raise EgressError(
                f"{path} {state}, and Egress overwrites nothing. "
                "Give --run-dir a new or empty folder."
            )
        path.chmod(0o700)
        with contextlib.suppress(FileNotFoundError):  # The current folder has been deleted.
            RunFolder(path).started_in.write_bytes(bytes(Path.cwd()))
    except OSError as error:
        raise EgressError(
            f"Cannot make the run folder {path}: {error.strerror}. "
            "Give --run-dir a new or empty folder that you can write to."
        ) from None
    if at is not None:
        # Only `egress runs` needs the link, so a read-only home folder is no reason to stop.
        with contextlib.suppress(OSError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry.symlink_to(path)
    return RunFolder(path)


def all_runs() -> list[RunFolder]:
    """Oldest first."""
    return [folder for _, _, folder in _listed()]


def run_ids() -> list[str]:
    """Oldest first."""
    return [run for _, run, _ in _listed()]


def find_run(ref: str | None) -> RunFolder:
    """By folder, id or prefix of an id. None is the latest."""
    if ref:
        path = Path(ref)
        if (path / LOG_NAME).is_file():
            return RunFolder(path.resolve())
        if path.name == LOG_NAME and path.is_file():
            return RunFolder(path.parent.resolve())
    matches = {run: folder for _, run, folder in _listed() if run.startswith(ref or "")}
    if ref is None:
        if not matches:
            raise EgressError(
                f"There are no runs in {runs_directory()}. "
                "Start one with `egress run`, or name a run's folder."
            )
        return list(matches.values())[-1]
    if not ref or not matches:
        if ref and Path(ref).is_dir():
            raise EgressError(f"{ref} is not a run folder: it has no {LOG_NAME}.")
        raise EgressError(f"No run has the id or folder {ref!r}. `egress runs` lists them.")
    if len(matches) > 1:
        raise EgressError(
            f"{len(matches)} runs start with {ref!r}, such as {', '.join(list(matches)[-3:])}. "
            "Give more of the id."
        )
    return next(iter(matches.values()))


def find_own_run(ref: str | None, *, with_workspace: bool = False) -> RunFolder:
    """As `find_run`, but None is the latest run of the current folder, never another folder's.

    That is a run which had this folder as its workspace, or was started here. One that was started
    here to work on a folder elsewhere counts only if this folder has no other.
    """
    if ref is not None:
        return find_run(ref)
    here, sent_elsewhere = Path.cwd(), None
    for folder in reversed(all_runs()):
        workspace = _workspace(folder)
        if workspace == here:
            return folder
        if _started_in(folder) == here and (workspace or not with_workspace):
            if workspace is None or workspace.is_relative_to(here):
                return folder
            sent_elsewhere = sent_elsewhere or folder
    if sent_elsewhere is None:
        which = " with a workspace" if with_workspace else ""
        raise EgressError(
            f"There are no runs of {here}{which}. Go to the folder of the run, or name it: "
            "`egress runs` lists them all."
        )
    return sent_elsewhere


def _workspace(folder: RunFolder) -> Path | None:
    start = first_record(folder.log)
    workspace = start.grants.get("workspace") if start and isinstance(start.grants, dict) else None
    return Path(workspace).resolve() if isinstance(workspace, str) else None


def _started_in(folder: RunFolder) -> Path | None:
    try:
        return Path(os.fsdecode(folder.started_in.read_bytes()))
    except OSError:
        return None


def _listed() -> list[tuple[str, str, RunFolder]]:
    directory = runs_directory()
    found = []
    for entry in directory.iterdir() if directory.is_dir() else ():
        folder = RunFolder(entry.resolve())
        try:
            start = first_record(folder.log)
            made = datetime.fromtimestamp(entry.lstat().st_mtime, UTC).isoformat()
        except OSError:
            continue  # Deleted since, or its gateway never started.
        if start and start.run and start.run != entry.name and entry.is_symlink():
            continue  # The folder has been emptied and given to another run.
        found.append((start.time if start and start.time else made, entry.name, folder))
    return sorted(found, key=lambda listed: listed[:2])
