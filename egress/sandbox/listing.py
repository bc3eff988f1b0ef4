"""What `egress ps` shows: the named sandboxes, and the live runs that have no name."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from egress.audit.folder import RunFolder, runs_directory
from egress.audit.reader import last_record, start_record
from egress.errors import EgressError
from egress.records import EndRecord
from egress.sandbox.commands import SandboxEnded
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_client import RunClient, Suspended, live_runs

PATIENCE_SECONDS = 3
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


class SandboxInfo(Struct, frozen=True, kw_only=True):
    name: str | None
    run: str | None = None
    """The id of its live run, or else of its last."""
    state: Literal["running", "starting", "suspended", "stopped"] = "stopped"
    status: str = "stopped"
    """In words, with how long it has been so."""
    started: str | None = None
    command: tuple[str, ...] | None = None
    workspace: str | None = None
    ports: tuple[tuple[int, int], ...] = ()
    pid: int | None = None
    """Of the process that holds it."""


def sandboxes() -> list[SandboxInfo]:
    found, unnamed = [], {path: run for run, path in live_runs().items()}
    for named in NamedSandbox.all():
        info = _from_log(named.last_run, named.name)
        with suppress(EgressError, OSError):
            info = replace(info, workspace=named.remembered().workspace)
        if run_lock := named.run_lock:
            unnamed.pop(run_lock, None)
            info = _asked(info, run_lock)
        if info.state == "stopped" and named.is_running():
            info = replace(info, state="starting", status="starting or ending")
        found.append(info)
    for run_lock, run in unnamed.items():
        info = _asked(_from_log(RunFolder(runs_directory() / run), None), run_lock)
        found += [replace(info, run=run)] if info.state != "stopped" else []
    return found


def _from_log(folder: RunFolder | None, name: str | None) -> SandboxInfo:
    with suppress(OSError):
        if folder and (last := last_record(folder.log)):
            start, how = start_record(folder.log), "killed"
            if isinstance(last, EndRecord):
                how = last.outcome + ("" if last.status is None else f" {last.status}")
            return SandboxInfo(
                name=name,
                run=start.run,
                status=f"{how}, {_age(last.time)} ago",
                started=start.time,
                command=start.command,
                workspace=(start.grants or {}).get("workspace"),
            )
    return SandboxInfo(name=name)


def _asked(info: SandboxInfo, run_lock: Path) -> SandboxInfo:
    try:
        about = RunClient(run_lock, PATIENCE_SECONDS).about
    except SandboxEnded:
        return info
    except Suspended:
        return replace(info, state="suspended", status="suspended")
    status = f"running for {_age(info.started or '')}"
    return replace(info, state="running", status=status, ports=about.ports, pid=about.pid)


def _age(time: str) -> str:
    try:
        seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    except (ValueError, TypeError):
        return "some time"
    unit, size = next((each for each in _UNITS if seconds >= each[1]), _UNITS[-1])
    count = max(int(seconds // size), 0)
    return f"{count} {unit}{'s' * (count != 1)}"
