"""Reviewing, applying and syncing a workspace, whether its sandbox runs, has ended or has died.

A home is a run folder or a named sandbox, as `find_workspace` gives it. Nothing here prints.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.audit.reader import start_record
from egress.errors import EgressError
from egress.records import FileRecord
from egress.sandbox.commands import SandboxEnded
from egress.sandbox.mounts import WORKSPACE
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_client import NotRunning, RunClient, Suspended
from egress.sandbox.run_folders import VOLUME_NOTE
from egress.workspace import look
from egress.workspace.apply import Plan, apply
from egress.workspace.changes import Change, Changes, Store, read_changes
from egress.workspace.copy_settings import read_settings
from egress.workspace.selection import Selection
from egress.workspace.tree import locked
from egress.workspace.unapplied import describe_unapplied

if TYPE_CHECKING:
    from egress.workspace.sync import Synced

Home = RunFolder | NamedSandbox

EVERYTHING = Selection()
ENDING_SECONDS = 10
"""How long a run that cannot be paused is given to turn out to be ending."""


def current_changes(
    home: Home, selection: Selection = EVERYTHING, keep: Callable[[Change], bool] = lambda _: True
) -> Changes:
    """Those not yet applied. Their contents are kept as they are now, for `apply_changes`.

    Where the copy is still in use, only those contents are kept that `keep` asks for.
    """
    store = Store(home)
    if isinstance(home, NamedSandbox):
        with _locked(home):
            return look.look(store, partial(_still, home), selection, keep)
    if store.is_unfinished():
        with suppress(NotRunning, SandboxEnded, FileNotFoundError), _locked(home):
            if store.baseline.exists():
                client = RunClient.find(start_record(home.log).run or "")
                return look.look(store, client.paused, selection, keep)
        from egress.backends.docker.cleanup import collect_if_dead  # It imports Docker's client.

        collect_if_dead(home)
    return selection.of(read_changes(home))


def apply_changes(home: Home, changes: Changes) -> Plan:
    """All of what `current_changes` gave, or with conflicts nothing. It never reads the copy."""
    store = Store(home)
    if not store.baseline.exists():
        return apply(home, changes)
    with _locked(home):
        done = apply(home, changes)
        if not done.conflicts and store.baseline.exists():
            look.note_applied(store, changes)
    return done


def note_shown(home: Home, changes: Changes) -> None:
    """So that `apply` can say what has changed since the user read them."""
    if Store(home).baseline.exists():
        with _locked(home):
            look.note_shown(Store(home), changes)


def sync_workspace(
    home: Home, selection: Selection = EVERYTHING, *, merge: bool = False
) -> "Synced":
    """Brings in the user's later edits and commits. `merge` settles conflicts, and keeps both."""
    from egress.sandbox.named_copy import credentials_for_sync
    from egress.workspace.sync import Synced, sync

    store = Store(home)
    if isinstance(home, RunFolder) and not store.path.exists():
        raise EgressError("The sandbox has no workspace. Give it one when it starts.")
    with _locked(home):
        if isinstance(home, NamedSandbox):
            ref, still = home.name, partial(_still, home)
        elif store.settings.exists():
            ref = start_record(home.log).run or ""
            still = partial(RunClient.find(ref).paused)
        else:
            raise EgressError(
                "Nothing can be brought into this run: it has ended, or it runs one command. "
                "Give the sandbox a name, and its workspace lasts."
            )
        settings = read_settings(store)
        secrets, done = credentials_for_sync(home, settings), Synced(settings.source)
        try:
            sync(store, still, settings, secrets, selection, done, merge=merge)
        finally:
            _record(ref, done)
    return done


def unapplied_work(named: NamedSandbox) -> str:
    """Such as `2 modified; 1 commit`: what removing it would lose. Empty if there is nothing."""
    if not Store(named).path.exists():
        return ""
    try:
        return describe_unapplied(Store(named), current_changes(named, keep=lambda _: False))
    except EgressError as error:
        return f"work that could not be counted ({str(error).removesuffix('.')})"


def _locked(home: Home) -> AbstractContextManager[None]:
    """Keeps other commands out, and so the next start of a named sandbox and the end of a run."""
    return _named_locked(home) if isinstance(home, NamedSandbox) else locked(Store(home).path)


@contextmanager
def _named_locked(named: NamedSandbox) -> Iterator[None]:
    with named.files_locked():
        if not Store(named).path.exists():
            raise EgressError(
                f"The sandbox {named.name} has no workspace, or ended while that was being "
                "copied. A sandbox gets one at its first start, with --workspace."
            )
        yield


@contextmanager
def _still(named: NamedSandbox) -> Iterator[None]:
    """No process of its workload runs in the block. The caller has locked its files."""
    deadline = time.monotonic() + ENDING_SECONDS
    with ExitStack() as pause:
        while True:
            try:
                pause.enter_context(RunClient.find(named.name).paused())
                break
            except NotRunning:
                if _is_cleaned_up(named):
                    break
            except EgressError as error:
                if isinstance(error, Suspended) or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)
        yield


def _is_cleaned_up(named: NamedSandbox) -> bool:
    """A dead start's containers go first, and its files may still be the workload's."""
    if named.run_lock or Store(named).path.joinpath(VOLUME_NOTE).exists():
        from egress.backends.docker.cleanup import finish_dead_start

        finish_dead_start(named)
    return not named.is_running()


def _record(ref: str, done: "Synced") -> None:
    """A sandbox that is not running has no log to write in."""
    records = []
    for path, state in done.written:
        name = os.fsencode(path).decode(errors="backslashreplace")
        record = FileRecord(path=f"{WORKSPACE}/{name}", direction="write" if state else "delete")
        if state and state.kind == "file":
            record = replace(record, sha256=state.sha256, size=state.size)
        records.append(record)
    if records:
        with suppress(NotRunning, SandboxEnded):
            RunClient.find(ref).record_files(records)
