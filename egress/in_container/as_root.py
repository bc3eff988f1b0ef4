"""Runs a command as root among the files of a workload that is not root.

usage: python -m egress.in_container.as_root WORKLOADS_UID GID FOLDER COMMAND...

The command's variables are those of ours whose names begin with PREFIX, without it.
"""

import os
import signal
import sys
import warnings  # noqa: F401 - `execvpe` imports it, by when no import is possible

from egress.in_container.privileges import become
from egress.in_container.processes import enter_files_of, processes

PREFIX = "EGRESS_PASS_"
ROOTS_RIGHTS = 0b11001011
"""CHOWN, DAC_OVERRIDE, FOWNER, SETGID and SETUID, as a workload that is root has them."""
NOT_FOUND, NOT_RUNNABLE = 127, 126


def main(workloads_uid: str, gid: str, folder: str, *command: str) -> int:
    env = {n.removeprefix(PREFIX): v for n, v in os.environ.items() if n.startswith(PREFIX)}
    # From here the helper's processes are seen too, and none of them is the workload's user's.
    enter_files_of(each for each in processes() if each.uid == int(workloads_uid))
    become(0, int(gid), keep=ROOTS_RIGHTS)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(folder)
    except OSError as error:
        print(f"cannot work in {folder}: {error.strerror}", file=sys.stderr)
        return NOT_RUNNABLE
    try:
        os.execvpe(command[0], command, env)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        print(f'cannot run "{command[0]}": {why}', file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
