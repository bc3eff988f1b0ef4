"""Which workspace a command means: that of one run, or that of a named sandbox."""

from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from egress.audit.folder import LAST_RUN, RunFolder, find_own_run
from egress.audit.reader import start_record
from egress.errors import EgressError
from egress.sandbox.named import NamedSandbox
from egress.workspace.changes import Store
from egress.workspace.copy_settings import read_settings


def find_workspace(ref: str | None) -> RunFolder | NamedSandbox:
    """By a sandbox's name, or as `find_own_run` does. Any run of a sandbox leads to the sandbox."""
    if ref and (named := NamedSandbox.find(ref)):
        return named
    # `clean --older-than` deletes runs, and leaves their sandboxes.
    unlisted = [] if ref else [each for each in NamedSandbox.all() if _has_lost_its_run(each)]
    try:
        folder = find_own_run(ref, with_workspace=True)
    except EgressError:
        for place in _here_and_above() if unlisted else ():
            if named := _latest_of(place, unlisted):
                return named
        raise
    start = start_record(folder.log)
    started = datetime.fromisoformat(start.time) if start.time else None
    if unlisted and started and (named := _latest_of(Path.cwd(), unlisted)):
        is_of_here = Path((start.grants or {}).get("workspace") or "/").resolve() == Path.cwd()
        if _last_started(named) > started or not is_of_here:
            return named
    if not start.name:
        return folder
    named = NamedSandbox.find(start.name)
    if not named or (started and started < datetime.fromisoformat(named.remembered().created)):
        raise EgressError(
            f"The run {start.run} was a start of the sandbox {start.name!a}, which has been "
            "removed with its files. Name another run or sandbox: `egress runs` lists them."
        )
    return named


def _has_lost_its_run(named: NamedSandbox) -> bool:
    return bool((run := named.last_run) and not run.log.exists())


def _last_started(named: NamedSandbox) -> datetime:
    return datetime.fromtimestamp((named.path / LAST_RUN).lstat().st_mtime, UTC)


def _latest_of(source: Path, sandboxes: list[NamedSandbox]) -> NamedSandbox | None:
    found = []
    for named in sandboxes:
        with suppress(EgressError):  # It has no workspace.
            if read_settings(Store(named)).source == str(source):
                found.append(named)
    return max(found, key=_last_started, default=None)


def _here_and_above() -> list[Path]:
    """Up to the top of the project."""
    places = [here := Path.cwd()]
    for below, above in pairwise((here, *here.parents)):
        if (below / ".git").exists() or (below / "egress.yaml").exists():
            break
        places.append(above)
    return places
