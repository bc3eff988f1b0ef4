"""What a child of the supervisor becomes: a command, or a task with the workload's rights."""

import errno
import fcntl
import json
import os
import signal
import sys
import termios
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from egress.in_container import transfer
from egress.in_container.pod import written
from egress.in_container.pod.messages import Message

NOT_RUNNABLE, NOT_FOUND = 126, 127
_FAILURE = 3


def become(request: Message, streams: list[int], failure: int) -> NoReturn:
    """If it cannot, it writes why to `failure`. That is closed as soon as it has started."""
    status = NOT_RUNNABLE
    try:
        _leave_supervisor([*streams, failure])
        if request.get("terminal"):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if "task" in request:
            os.close(_FAILURE)
            status = _do_task(*request["task"])
        else:
            status, why = _execute(request["words"], request["env"], request["folder"])
            os.write(_FAILURE, os.fsencode(why))
    finally:
        os._exit(status)


def _leave_supervisor(kept: list[int]) -> None:
    signal.set_wakeup_fd(-1)
    for changed in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(changed, signal.SIG_DFL)
    os.setsid()
    for number, descriptor in enumerate(kept):
        os.dup2(descriptor, number, inheritable=number != _FAILURE)
    os.closerange(len(kept), max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208


def _execute(words: list[str], env: dict[str, str], folder: str) -> tuple[int, str]:
    """Returns only if it fails."""
    cannot = f"cannot run {json.dumps(words[0], ensure_ascii=False)}"
    try:
        os.chdir(folder)
    except (OSError, ValueError) as error:
        return NOT_RUNNABLE, f"{cannot} in the folder {folder}: {_reason(error)}"
    try:
        os.execvpe(words[0], words, env)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) not in (errno.ENOENT, errno.ENOTDIR):
            return NOT_RUNNABLE, f"{cannot}: {_reason(error)}"
        why = _reason(error) if "/" in words[0] else "executable file not found in $PATH"
        return NOT_FOUND, f"{cannot}: {why}. If the image lacks it, see --image."


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).lower()


def _do_task(name: str, *arguments: str) -> int:
    """A failure's errno is printed on standard error."""
    try:
        if name == "read":
            transfer.read(*arguments)
        elif name == "write":
            transfer.write(*arguments)
        elif name == "gather":
            print(json.dumps(_gather(Path(arguments[0]), int(arguments[1]))), flush=True)
        else:
            print(json.dumps(written.measure(*json.loads(arguments[0]))), flush=True)
    except OSError as error:
        print(error.errno, file=sys.stderr, flush=True)
        return 1
    return 0


def _gather(top: Path, room: int) -> dict[str, str]:
    """The file, or the files below a folder, with a character for each byte."""
    found = {}
    for path in (top, *(folder / name for folder, _, names in top.walk() for name in names)):
        with suppress(OSError):
            if path.is_file() and (size := path.stat().st_size) <= room:
                found[str(path)], room = path.read_bytes().decode("latin-1"), room - size
    return found
