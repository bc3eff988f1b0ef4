"""Checks the link from a named sandbox's run to the run before it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from egress.audit.folder import RunFolder, runs_directory
from egress.audit.keyring import Keys
from egress.audit.reader import start_record
from egress.audit.verify import Verification
from egress.records import StartRecord

Status = Literal["intact", "broken", "unchecked"]

# cause: (status, what to tell the auditor of the run before)
CAUSES: dict[str, tuple[Status, str]] = {
    "linked": ("intact", "its log is as it was when this run started"),
    "absent": ("unchecked", "its log is not here, so the link was not checked"),
    "no-hash": ("unchecked", "its log was already gone when this run started"),
    "cut": ("broken", "its log was cut after this run started"),
    "replaced": ("broken", "its log was replaced after this run started"),
    "extended": ("broken", "unsigned lines were added to its log after this run started"),
    "altered": ("broken", "its log was altered: {fault}"),
}
_RUN_ID = re.compile(r"[0-9a-f]{1,64}")


class Link(Struct, frozen=True):
    run: str
    """The run before."""
    status: Status
    cause: str
    message: str

    def __str__(self) -> str:
        return f"follows run {self.run}: {self.message}"


def check_link(
    folder: RunFolder, start: StartRecord, trusted: Keys, given: Mapping[str, RunFolder]
) -> Link | None:
    """None if no run came before. `given` are the runs that the user named, by their ids."""
    if not (run := start.previous):
        return None
    cause, fault = "no-hash", ""
    if start.previous_sha256:
        cause = "absent"
        with suppress(OSError):  # It is another user's, or is being cleaned away.
            if before := given.get(run) or find_earlier(run, folder):
                cause, fault = _compare(before, run, start.previous_sha256, trusted)
    status, message = CAUSES[cause]
    return Link(
        run if _RUN_ID.fullmatch(run) else "(no id)", status, cause, message.format(fault=fault)
    )


def find_earlier(run: str, beside: RunFolder) -> RunFolder | None:
    """Next to the later run, as in a copy of a folder of runs, or else among the user's own."""
    for parent in (beside.path.parent, runs_directory()) if _RUN_ID.fullmatch(run) else ():
        found = RunFolder(parent / run)
        if not found.log.is_file():
            continue
        # A --run-dir may have been emptied and given to another run.
        if not found.path.is_symlink() or start_record(found.log).run in (run, ""):
            return found
    return None


def _compare(before: RunFolder, run: str, last_sha256: str, trusted: Keys) -> tuple[str, str]:
    check, lines, linked_line = Verification(before, trusted), 0, 0
    for lines, (line, _) in enumerate(check, 1):
        if sha256(line).hexdigest() == last_sha256:
            linked_line = lines
    verdict = check.verdict
    if verdict.status == "altered":
        return "altered", verdict.message
    if not linked_line:
        is_its_beginning = not lines or (verdict.run == run and verdict.status == "cut-short")
        return "cut" if is_its_beginning else "replaced", ""
    # The gateway of a killed run may still have been signing off when the next run started.
    return "linked" if lines in (linked_line, verdict.signed_up_to) else "extended", ""
