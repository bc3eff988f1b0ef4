"""Run folders: making one, and finding one again."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from egress.audit.reader import start_record
from egress.errors import EgressError

LOG_NAME = "audit.jsonl"
SANDBOX_RECORD = "sandbox.json"
LAST_RUN = "last-run"
"""In a named sandbox's folder: a link to the folder of its latest run."""
UNWRITABLE = "Cannot write the audit log"
"""A gateway's words, with no path: it may be in a container, and the workload reads them too."""

_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_ELSEWHERE = "Make room there, or put runs on another disk with --run-dir or XDG_STATE_HOME."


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
    def held_end(self) -> Path:
        """The log's `end` record, while it waits for the hash of the workspace's changes."""
        return self.path / ".end"

    @property
    def captures(self) -> Path:
        """Holds each captured body, named by its SHA-256."""
        return self.path / "captures"

    @property
    def changes(self) -> Path:
        """The list of what the run changed in its workspace."""
        return self.path / "workspace" / "changes.json"

    @property
    def started_in(self) -> Path:
        """Holds the path of the folder from which the run was started."""
        return self.path / "started-in"

    @property
    def notices(self) -> Path:
        """Of a detached run: what Egress would have said on the terminal."""
        return self.path / "notices.txt"

    @property
    def output(self) -> Path:
        """Of a detached run that has ended: the last of what its command printed."""
        return self.path / "output.txt"

    def located(self, message: str) -> str:
        """A gateway's message, with the log's path on this machine."""
        if not message.startswith(f"{UNWRITABLE}:"):
            return message
        message = f"{UNWRITABLE} {self.log}{message.removeprefix(UNWRITABLE)}"
        return f"{message} {_ELSEWHERE}" if any(cause in message for cause in _NO_ROOM) else message

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Around what fills the folder before the workload starts.

        If the disk is full, it says so and empties the folder, so that the command can be retried.
        """
        try:
            yield
        except (OSError, EgressError) as error:
            cause = next((cause for cause in _NO_ROOM if cause in str(error)), None)
            if cause is None:
                raise
            shutil.rmtree(self.path / "clients", ignore_errors=True)
            own = (self.log, self.policy, self.ca, self.env, self.started_in)
            for file in (*own, *self.path.glob("*.partial"), *self.path.glob("*.sock")):
                with contextlib.suppress(OSError):
                    file.unlink()
            raise EgressError(
                f"Cannot write in the run folder {self.path}: {cause}. {_ELSEWHERE}"
            ) from None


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


def sandboxes_directory() -> Path:
    """Holds a folder for each named sandbox."""
    return runs_directory().parent / "sandboxes"


def unsent_directory() -> Path:
    """Holds a file, named RUN-COLLECTOR, for each log that a collector does not have all of."""
    return runs_directory().parent / "unsent"


def tokens_directory() -> Path:
    """Holds the tokens that last from one run to the next."""
    return runs_directory().parent / "tokens"


@contextlib.contextmanager
def writing_state() -> Iterator[None]:
    """Around what writes in Egress's state folder, to say what to do if it cannot."""
    try:
        yield
    except OSError as error:
        raise EgressError(
            f"Cannot write in {runs_directory().parent}: {error.strerror}. "
            "Set XDG_STATE_HOME to a folder that you can write to."
        ) from None


def create_run_folder(run: str, at: Path | None) -> RunFolder:
    entry = runs_directory() / run
    if at is None:
        with writing_state():
            entry.mkdir(mode=0o700, parents=True)
    folder = RunFolder(path := entry if at is None else at.resolve())
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(path.iterdir()):
            state = "already holds a run" if folder.log.exists() else "is not empty"
            raise EgressError(
                f"{path} {state}, and Egress overwrites nothing. "
                "Give --run-dir a new or empty folder."
            )
        path.chmod(0o700)
    except OSError as error:
        raise EgressError(
            f"Cannot make the run folder {path}: {error.strerror}. "
            "Give --run-dir a new or empty folder that you can write to."
        ) from None
    with folder.starting(), contextlib.suppress(FileNotFoundError):  # It may have been deleted.
        folder.started_in.write_bytes(bytes(Path.cwd()))
    if at is not None:
        # Only `egress runs` needs the link, so a read-only home folder is no reason to stop.
        with contextlib.suppress(OSError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry.symlink_to(path)
    return folder


def all_runs() -> list[RunFolder]:
    """Oldest first."""
    return [folder for _, _, folder in _listed()]


def run_ids() -> list[str]:
    """Oldest first."""
    return [run for _, run, _ in _listed()]


def is_sandbox(ref: str) -> bool:
    return "/" not in ref and os.path.isfile(sandboxes_directory() / ref / SANDBOX_RECORD)  # noqa: PTH113 - any length


def find_run(ref: str | None) -> RunFolder:
    """By a sandbox's name, folder, id or prefix of an id. None is the latest."""
    # The name first: the project's folder often has it too, and holds what a workload wrote.
    if ref and is_sandbox(ref):
        last = RunFolder((sandboxes_directory() / ref / LAST_RUN).resolve())
        with contextlib.suppress(OSError):
            # A --run-dir may have been emptied and given to another run.
            if not (start := start_record(last.log)).run or start.name == ref:
                return last
        raise EgressError(
            f"The sandbox {ref} has no log: it has not started yet, or its last run's folder was "
            f"deleted. For a folder of that name, write ./{ref}"
        )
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

    That is a run whose workspace was this folder, or which was started here and worked on nothing
    outside it. Failing that, it is the latest whose workspace was this project's top folder.
    """
    if ref is not None:
        return find_run(ref)
    here = Path.cwd()
    by_workspace: dict[Path, RunFolder] = {}
    for folder in reversed(all_runs()):
        workspace = _workspace(folder)
        within = workspace.is_relative_to(here) if workspace else not with_workspace
        if workspace == here or (within and _started_in(folder) == here):
            return folder
        if workspace:
            by_workspace.setdefault(workspace, folder)
    for below, above in pairwise((here, *here.parents)):
        if (below / ".git").exists() or (below / "egress.yaml").exists():
            break
        if above in by_workspace:
            return by_workspace[above]
    which = " with a workspace" if with_workspace else ""
    raise EgressError(
        f"There are no runs of {here}{which}. Go to the folder of the run, or name it: "
        "`egress runs` lists them all."
    )


def _workspace(folder: RunFolder) -> Path | None:
    workspace = (start_record(folder.log).grants or {}).get("workspace")
    return None if workspace is None else Path(workspace).resolve()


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
            start = start_record(folder.log)
            made = datetime.fromtimestamp(entry.lstat().st_mtime, UTC).isoformat()
        except OSError:
            continue  # Deleted since, or its gateway never started.
        if start.run and start.run != entry.name and entry.is_symlink():
            continue  # The folder has been emptied and given to another run.
        found.append((start.time or made, entry.name, folder))
    return sorted(found, key=lambda listed: listed[:2])
