"""Lending files to a workload that runs as someone else, and making them the user's again."""

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from egress.backends.docker.engine import DockerEngine, bind, explained
from egress.backends.docker.images.catalog import Images, python
from egress.errors import EgressError
from egress.in_container.owner import UNCHANGED, hand_over
from egress.sandbox.run_lock import RunLock, locked

RECORD = "loans.json"


class Loan(NamedTuple):
    path: str
    borrower: int
    lent: bool
    """Whether the user's files are made the borrower's for the run. Root needs no such thing."""
    whole: bool = False
    """Whether every file becomes the user's afterwards, and not only the borrower's."""
    since: int = 0
    """When it began, if nothing was lent: what the borrower owned before that stays its own."""


def lend(engine: DockerEngine, lease: RunLock, loans: list[Loan]) -> None:
    if not loans:
        return
    loans = [x if x.lent or x.whole else x._replace(since=int(time.time()) - 1) for x in loans]
    if any(loan.lent and not loan.whole for loan in loans):
        lease.clean_if_killed()
    with locked(lease.path.parent):
        # Written first, so that the next sweep takes back a killed run's loans.
        (lease.path / RECORD).write_text(json.dumps(loans))
        for loan in loans:
            if loan.lent:
                _change(engine, lease, loan.path, os.getuid(), loan.borrower, UNCHANGED)


def restore(engine: DockerEngine, lease: RunLock) -> None:
    """Once the workload is dead. A folder that another run is using goes back when that ends."""
    if not (lease.path / RECORD).exists():
        return
    with locked(lease.path.parent):
        records = set(lease.path.parent.glob(f"*/{RECORD}")) - {lease.path / RECORD}
        for loan in _read(lease.path / RECORD):
            sharing = (r for r in records if any(_overlap(loan, other) for other in _read(r)))
            if heir := next(sharing, None):
                heir.write_text(json.dumps([*_read(heir), loan]))
            # Under another writable mount, the workload could have put a link on the way to it.
            elif os.path.lexists(loan.path) and os.path.realpath(loan.path) == loan.path:
                owner = None if loan.whole else loan.borrower
                _change(engine, lease, loan.path, owner, os.getuid(), os.getgid(), loan.since)
        (lease.path / RECORD).unlink()


def _read(record: Path) -> list[Loan]:
    try:
        return [Loan(*fields) for fields in json.loads(record.read_text())]
    except ValueError:
        return []  # Its run died while writing it, so before lending anything.


def _overlap(one: Loan, other: Loan) -> bool:
    nested = os.path.commonpath([one.path, other.path]) in (one.path, other.path)
    return nested and one.borrower == other.borrower


def _change(
    engine: DockerEngine,
    lease: RunLock,
    path: str,
    owner: int | None,
    uid: int,
    gid: int,
    since: int = 0,
) -> None:
    if os.getuid() == 0:
        hand_over(path, owner, uid, gid, since)
        return
    container = engine.create(
        None,
        image=Images(engine).gateway(),
        Cmd=python("owner", "/files", "any" if owner is None else owner, uid, gid, since),
        Labels=lease.labels("owner"),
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
