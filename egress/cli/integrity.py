"""Keeps the commands that act on a log from acting on an altered one."""

import sys
from collections.abc import Iterable

from egress.audit.folder import RunFolder
from egress.audit.keyring import Keys, usual_keys
from egress.audit.verify import Verdict, verify
from egress.notices import say
from egress.review.text import safe

ALTERED = 1


def exit_if_altered(*folders: RunFolder) -> None:
    """It needs no key, so anyone's run can be checked."""
    if len(unaltered(folders, usual_keys())) < len(folders):
        sys.exit(ALTERED)


def unaltered(folders: Iterable[RunFolder], trusted: Keys) -> dict[RunFolder, Verdict]:
    """Says on standard error why each of the others is left out."""
    kept = {}
    for folder in folders:
        verdict = verify(folder, trusted)
        if verdict.status == "altered":
            warn(verdict, " Its log was not used. Get the original from whoever made the run.")
        else:
            kept[folder] = verdict
    return kept


def warn(verdict: Verdict, advice: str = "") -> None:
    if not verdict.ok:
        say(f"run {safe(verdict.run)}: {verdict}.{advice}")
