"""Why a command did not start. The runtime's long message has the only sign of which it was."""

import re

from egress.sandbox.commands import NOT_FOUND, NOT_RUNNABLE
from egress.sandbox.run import CannotRun

NOT_STARTED = (b"OCI runtime exec failed", b"Error: crun: ", b"Error: runc: ")
"""An engine reports a command that it could not start as if the command had printed this."""
_ABOUT_THE_COMMAND = re.compile(
    r"(?:exec: |executable file (?=`)|the path (?=`)|(?=open executable: ))"
    r"(.*?)(?:: unknown|: OCI .*)?\s*$",
    re.MULTILINE,
)
"""First in runc's words, then in crun's. Docker and Podman each add an ending."""
_IN_GVISORS_WORDS = re.compile(
    r'executing command (".*") in sandbox: (?:error finding executable|failed to load) .*?'
    r"(: [^:]*?)(?:: unknown)?\s*$",
    re.MULTILINE,
)


def cannot_run(explanation: str) -> CannotRun | None:
    if not (
        found := _IN_GVISORS_WORDS.search(explanation) or _ABOUT_THE_COMMAND.search(explanation)
    ):
        return None
    why = re.sub(r"^`(.*?)`", r'"\1":', "".join(found.groups()))
    reason = why.rpartition('":')[2].lower()
    if "not found" in reason or "no such file" in reason:
        return CannotRun(f"cannot run {why}. If the image lacks it, see --image.", NOT_FOUND)
    return CannotRun(f"cannot run {why}", NOT_RUNNABLE)
