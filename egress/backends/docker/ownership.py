"""Handing files over to a workload that runs as someone else, and making them the user's again."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from egress.audit.folder import writing_state
from egress.backends.docker.engine import DockerEngine, bind, explained
from egress.backends.docker.images.catalog import Images, python
from egress.backends.docker.workspace_volume import OnAnotherEngine, has_volume
from egress.errors import EgressError
from egress.in_container.owner import UNCHANGED, change_owner
from egress.policy.model import Mount
from egress.sandbox.accounts import STAND_IN
from egress.sandbox.run_lock import RunLock, locked
from egress.workspace.changes import write_json

RECORD = "loans.json"
ROOTLESS = "rootless"
"""In a run lock's folder, if the user is root in its containers: the engine's id and address."""


class Handover(NamedTuple):
    path: str
    uid: int
    chown: bool
    """Whether the user's files are made `uid`'s for the run. Root needs no such thing."""
    whole: bool = False
    """Whether every file becomes the user's afterwards, and not only those of `uid`."""
    since: int = 0
    """When it began, if no owner was changed: what `uid` owned before that stays its own."""


def note_rootless(engine: DockerEngine, run_lock: RunLock) -> None:
    with writing_state():
        (run_lock.path / ROOTLESS).write_text(f"{engine.about.id} {engine.about.address}")


def for_mounts(mounts: Iterable[Mount], uid: int, *, rootless: bool = False) -> list[Handover]:
    """The writable ones, for a workload that is root or STAND_IN. Other users get none."""
    if uid == (0 if rootless else os.getuid()) or uid not in (0, STAND_IN):
        return []
    return [Handover(str(Path(m.source).resolve()), uid, uid != 0) for m in mounts if m.writable]


def hand_over(engine: DockerEngine, run_lock: RunLock, handovers: list[Handover]) -> None:
    if not handovers:
        return
    handovers = _dated(handovers)
    if any(each.chown and not each.whole for each in handovers):
        run_lock.clean_if_killed()
    with locked(run_lock.path.parent):
        # Written first, so that the next cleanup restores a killed run's files.
        (run_lock.path / RECORD).write_text(json.dumps(handovers))
        for each in handovers:
            if each.chown:
                _give(engine, run_lock, each)


def expect_user(run_lock: RunLock, uid: int, copy: Path | None, mounts: Iterable[Mount]) -> None:
    """Before a command runs as someone other than the workload, so that its files come back too."""
    if _user(run_lock)[0] in (0, uid):
        return
    is_given = copy and not has_volume(run_lock.path)
    due = [Handover(str(copy), uid, chown=False, whole=True)] if is_given else []
    due += for_mounts(mounts, uid) if uid == 0 else []
    record = run_lock.path / RECORD
    with locked(run_lock.path.parent), writing_state():
        noted = _read(record) if record.exists() else []
        covered = {each.path for each in noted if each.whole or each.uid == uid}
        if new := [each for each in due if each.path not in covered]:
            write_json(record, [*noted, *_dated(new)])


@contextmanager
def copy_returned(engine: DockerEngine, run_lock: RunLock) -> Iterator[None]:
    """While the workload is frozen: its copy of the workspace is the user's for the block."""
    record, user, group = run_lock.path / RECORD, os.getuid(), os.getgid()
    with locked(run_lock.path.parent):
        copies = [each for each in _read(record) if each.whole] if user and record.exists() else []
    try:
        for each in copies:
            _change(engine, run_lock, each.path, None, user, group)
        yield
    finally:
        with locked(run_lock.path.parent):
            for each in copies:
                if each.chown and record.exists():  # Or the run has ended meanwhile.
                    _give(engine, run_lock, each)


def restore(engine: DockerEngine, run_lock: RunLock) -> None:
    """Once the workload is dead. A folder that another run is using goes back when that ends."""
    if not (run_lock.path / RECORD).exists():
        return
    if (note := run_lock.path / ROOTLESS).exists():
        noted, _, address = note.read_text().partition(" ")
        if noted != engine.about.id:
            raise OnAnotherEngine(
                f"only the rootless engine at {address} can give back the files of its writable "
                "mounts. Point DOCKER_HOST at it, and run `egress clean`."
            )
    with locked(run_lock.path.parent):
        records = set(run_lock.path.parent.glob(f"*/{RECORD}")) - {run_lock.path / RECORD}
        for each in _read(run_lock.path / RECORD):
            sharing = (r for r in records if any(_overlap(each, other) for other in _read(r)))
            if sharer := next(sharing, None):
                sharer.write_text(json.dumps([*_read(sharer), each]))
            # Under another writable mount, the workload could have put a link on the way to it.
            elif os.path.lexists(each.path) and os.path.realpath(each.path) == each.path:
                owner = None if each.whole else each.uid
                _change(engine, run_lock, each.path, owner, *_user(run_lock), each.since)
        (run_lock.path / RECORD).unlink()


def _user(run_lock: RunLock) -> tuple[int, int]:
    """The user's ids, as the run's containers see them."""
    return (0, 0) if (run_lock.path / ROOTLESS).exists() else (os.getuid(), os.getgid())


def _dated(handovers: list[Handover]) -> list[Handover]:
    return [x if x.chown or x.whole else x._replace(since=int(time.time()) - 1) for x in handovers]


def _give(engine: DockerEngine, run_lock: RunLock, each: Handover) -> None:
    # In a copy even a file with two names is given, since both are in the copy.
    group = os.getgid() if each.whole else UNCHANGED
    _change(engine, run_lock, each.path, _user(run_lock)[0], each.uid, group)


def _read(record: Path) -> list[Handover]:
    try:
        return [Handover(*fields) for fields in json.loads(record.read_text())]
    except ValueError:
        return []  # Its run died while writing it, so before changing anything.


def _overlap(one: Handover, other: Handover) -> bool:
    nested = os.path.commonpath([one.path, other.path]) in (one.path, other.path)
    return nested and one.uid == other.uid


def _change(
    engine: DockerEngine,
    run_lock: RunLock,
    path: str,
    owner: int | None,
    uid: int,
    gid: int,
    since: int = 0,
) -> None:
    if os.getuid() == 0 and not (run_lock.path / ROOTLESS).exists():
        change_owner(path, owner, uid, gid, since)
        return
    container = engine.create(
        None,
        image=Images(engine).gateway(),
        Cmd=python("owner", "/files", "any" if owner is None else owner, uid, gid, since),
        Labels=run_lock.labels("owner"),
        host={
            "Mounts": [bind(path, "/files", writable=True)],
            "NetworkMode": "none",
            "CapDrop": ["ALL"],
            "CapAdd": ["CHOWN", "DAC_READ_SEARCH"],
        },
    )
    try:
        with explained(f"change the owner of {path}"):
            engine.api.start(container)
            if engine.api.wait(container, timeout=None)["StatusCode"]:
                raise EgressError(f"could not change the owner of the files in {path}.")
    finally:
        engine.remove(container)
