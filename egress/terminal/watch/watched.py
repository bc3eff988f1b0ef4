"""Choosing the run to watch, and keeping up with its log and its gateway."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

from msgspec.structs import replace

from egress.audit.folder import RunFolder, all_runs, find_run
from egress.audit.keyring import usual_keys
from egress.audit.reader import Lines, is_live, parse, start_record
from egress.audit.verify import Verdict, Verification
from egress.errors import EgressError
from egress.gateway.control import get_status
from egress.gateway.messages import Status
from egress.gateway.secret_hosts import SecretHosts
from egress.review import describe
from egress.review.text import safe, shorten
from egress.sandbox.named import NamedSandbox
from egress.terminal.watch.activity import Activity, Rows

SLICE_SECONDS = 0.02
"""The log is read for this long at a time, so that keys and drawing get their turns."""
GATEWAY_SECONDS = 5


def choose(ref: str | None) -> tuple[RunFolder, NamedSandbox | None]:
    """The run, and the sandbox whose later starts are to follow it."""
    if ref is not None:
        folder, sandbox = find_run(ref), NamedSandbox.find(ref)
        last = sandbox and sandbox.last_run
        return folder, sandbox if last and last.path.resolve() == folder.path else None
    runs = all_runs()
    live = [folder for folder in runs if is_live(folder.log)]
    if not live:
        latest = runs and safe(start_record(runs[-1].log).run)
        ended = f" To see the latest, which has ended: egress watch {latest}" if latest else ""
        raise EgressError(f"no run is live. Start one in another terminal.{ended}")
    folder, *others = [each for each in live if _is_of(each, Path.cwd())] or live
    if others:
        listed = "".join(f"\n  {_in_a_list(each)}" for each in (folder, *others))
        raise EgressError(f"{len(others) + 1} runs are live. Name one:{listed}")
    name = start_record(folder.log).name
    return folder, NamedSandbox.find(name) if name else None


def _is_of(folder: RunFolder, here: Path) -> bool:
    workspace = (start_record(folder.log).grants or {}).get("workspace")
    if workspace and here.is_relative_to(Path(workspace).resolve()):
        return True
    with suppress(OSError):
        return Path(os.fsdecode(folder.started_in.read_bytes())) == here
    return False


def _in_a_list(folder: RunFolder) -> str:
    start = start_record(folder.log)
    what = shorten(safe(describe.workload(start)), 40)
    return f"egress watch {safe(start.name or start.run):12}  # {what}"


class WatchedRun:
    """One run. It only reads: the log as a file, and the gateway's status by asking for it."""

    def __init__(self, folder: RunFolder, secret_hosts: SecretHosts) -> None:
        self.folder = folder
        self.activity = Activity(secret_hosts)
        self.budgets, self.grants = Rows(), Rows()
        self.status = Status()
        self.caught_up = False
        """All that the log held when the view began has been read."""
        self.over = False
        self.gateway_answers = True
        self.altered: Verdict | None = None
        self._file = folder.log.open("rb")
        self._lines = Lines(self._file)
        self._unread: Iterator[bytes] = iter(self._lines)

    def close(self) -> None:
        self._file.close()

    async def read_on(self) -> None:
        """To the log's present end, which a flood may keep ahead of."""
        # Asked first: a gateway that is gone by now has written all that it will.
        gone = not (self.gateway_answers or is_live(self.folder.log))
        pause_at = time.monotonic() + SLICE_SECONDS
        for line in self._unread:
            self.activity.add(parse(line))
            if time.monotonic() > pause_at:
                await asyncio.sleep(0.001)
                pause_at = time.monotonic() + SLICE_SECONDS
        self._unread, self.caught_up = iter(self._lines), True
        if gone or self.activity.end:
            self.over = True
            self._note(Status(budgets=self.status.budgets, policy_files=self.status.policy_files))

    async def ask_gateway(self) -> None:
        try:
            status = await asyncio.to_thread(get_status, self.folder.path, GATEWAY_SECONDS)
        except (EgressError, OSError):
            self.gateway_answers = False
            return
        self.gateway_answers = True
        if not self.over:
            self._note(status)

    async def verify(self) -> None:
        """Once it is over, as `egress log --follow` does."""
        with suppress(EgressError, OSError):
            check = Verification(self.folder, usual_keys())
            for _ in batched(check, 500):
                await asyncio.sleep(0.001)
            self.altered = check.verdict if check.verdict.status == "altered" else None

    def _note(self, status: Status) -> None:
        self.status = status
        self.budgets.replace({replace(each, used=0): each for each in status.budgets})
        self.grants.replace({approval.rule: approval for approval in status.approvals})


def next_start(sandbox: NamedSandbox, after: RunFolder) -> RunFolder | None:
    """Once its gateway has begun the log."""
    with suppress(OSError):
        if (last := sandbox.last_run) and last.path.resolve() != after.path:
            return RunFolder(last.path.resolve()) if start_record(last.log).run else None
    return None
