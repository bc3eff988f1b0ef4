"""Process 1 of the workload's container. It starts nothing until the relay asks.

usage: python -m egress.in_container.pod.supervisor SOCKET

It ends when its connection to the relay does, and the kernel then kills the whole container.
It has the workload's user, but the kernel gives process 1 no signal from inside that it has not
asked for, and lets nobody trace a process that is not dumpable or open its descriptors. It
connects once, before any command exists. A restarted one finds no socket, and only waits.

Each request comes with a socket for its answers.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from egress.in_container.pod import child, messages, signals
from egress.in_container.pod.messages import Message
from egress.in_container.privileges import SET_DUMPABLE

MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
"""In version 2 of cgroups, and in version 1."""


class Supervisor:
    def __init__(self, relay: socket.socket, image_env: dict[str, str]) -> None:
        self._relay, self._image_env = relay, image_env
        self._waiting: dict[int, socket.socket] = {}
        """By process, who is to hear of its end."""
        self._stopped: list[int] = []
        self._has_ended = False

    def serve(self) -> NoReturn:
        woken, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            ready = select.select([woken, self._relay.fileno()], [], [])[0]
            if woken in ready:
                os.read(woken, 4096)
                self._reap(os.WNOHANG)
            if self._relay.fileno() in ready:
                self._take_request()

    def _take_request(self) -> None:
        request, (answers, *files) = messages.receive_with_files(self._relay)
        with socket.socket(fileno=answers) as asker:
            try:
                if request["do"] == "start":
                    self._start(request, asker, files)
                else:
                    _tell(asker, self._answer(request))
            except OSError as error:
                _tell(asker, {"error": error.strerror})
            finally:
                for descriptor in files:
                    os.close(descriptor)

    def _answer(self, request: Message) -> Message:
        # A number may be another process's once its first owner has been reaped.
        pid = request["pid"] if request.get("pid") in self._waiting else None
        match request["do"]:
            case "describe":
                return {"env": self._image_env, "folder": str(Path.cwd()), "now": time.time_ns()}
            case "signal" if pid:
                os.kill(pid, request["number"])
            case "is_running":
                return {"is_running": bool(pid)}
            case "kill":
                signals.kill_command(pid, request["marker"])
            case "terminate":
                signals.terminate_all()
            case "count":
                return {"count": signals.count()}
            case "pause" if not signals.pause(self._stopped):
                return {"error": "some of its processes would not keep still"}
            case "resume":
                signals.resume(self._stopped)
            case "end":
                self._has_ended = True
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGKILL)
                self._reap(0)
        return {}

    def _start(self, request: Message, asker: socket.socket, files: list[int]) -> None:
        """Nothing here waits for the child, which the workload could stop."""
        if self._has_ended:
            return
        failure, *streams = files
        terminal = []
        if request.get("terminal"):
            master, slave = os.openpty()
            files += [master, slave]
            terminal, streams = [master], [slave] * 3
        if not (pid := os.fork()):
            child.become(request, streams, failure)
        self._waiting[pid] = asker.dup()
        _tell(asker, {"pid": pid}, *terminal)

    def _reap(self, options: int) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, options))[0]:
                if asker := self._waiting.pop(ended[0], None):
                    code = os.waitstatus_to_exitcode(ended[1])
                    end = {"status": code if code >= 0 else 128 - code}
                    with asker:
                        _tell(asker, end | {"out_of_memory": _has_run_out_of_memory()})


def _tell(asker: socket.socket, message: Message, *files: int) -> None:
    with suppress(OSError):
        messages.send(asker, message, files)


def _has_run_out_of_memory() -> bool:
    for path in MEMORY_EVENTS:
        with suppress(OSError):
            lines = Path(path).read_text().splitlines()
            return any(line.startswith("oom_kill ") and line != "oom_kill 0" for line in lines)
    return False


def _end_with(relay: socket.socket) -> NoReturn:
    """In a thread of its own, so that no request that takes long can put it off."""
    try:
        waiting = select.poll()
        waiting.register(relay, select.POLLHUP)
        waiting.poll()
    finally:
        os._exit(0)


def main(path: str) -> None:
    if os.getpid() != 1:
        raise SystemExit("the workload's container must have a process namespace of its own")
    # As the container got them: Python has added to its own.
    variables = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    image_env = dict(each.split("=", 1) for each in variables if "=" in each)
    if ctypes.CDLL(None).prctl(SET_DUMPABLE, ctypes.c_ulong(0), 0, 0, 0):
        raise SystemExit("the supervisor could not be kept from being traced")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # The kubelet's, while it only waits.
    relay = messages.connect(path)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    os.umask(0o022)
    warnings.simplefilter("ignore")  # Of forking beside a thread, which here holds no lock.
    threading.Thread(target=_end_with, args=(relay,), daemon=True).start()
    with suppress(ConnectionError):
        Supervisor(relay, image_env).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
