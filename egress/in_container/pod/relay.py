"""The host's way into the workload's pod, with many channels over this program's standard streams.

usage: python -m egress.in_container.pod.relay VOLUME [--no-workload]

It exits when its input closes or falls silent. That ends the supervisor, and so the workload.
It has the workload's user, so that it can read all of the workspace, but runs nothing of the
workload's and has no socket that the workload could connect to.

A channel's label says what it is for:

watch    a byte each way every few seconds, and news from here
job      a request to start something, and then its input and output
ask      one request and its answer
mirror   one push or pull of the workspace
"""

import os
import select
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from egress.in_container import mirror
from egress.in_container.channels import PIECE, Channels
from egress.in_container.pod import layout, messages
from egress.in_container.pod.jobs import GONE, Job, SupervisorLink
from egress.in_container.pod.messages import ALIVE, HAS_NO_WORK, HAS_WORK, WORKLOAD_IS_GONE, Message
from egress.in_container.relay import allow_enough_files

SILENCE_SECONDS = 30
START_SECONDS = 60
DYING_SECONDS = 0.3
"""For the workload of the relay before this one, which may have ended only now."""


class Relay:
    def __init__(self, volume: Path, *, has_workload: bool) -> None:
        self._volume = volume
        self._jobs: dict[int, Job] = {}
        self._hold = messages.connect(str(volume / layout.HOLDS_SOCKET))
        if has_workload:
            self._supervisor = SupervisorLink(_accept_once(volume / layout.RUNTIME))
        else:
            ours, theirs = socket.socketpair()
            theirs.close()
            self._supervisor = SupervisorLink(ours)
            time.sleep(DYING_SECONDS)

    def take(self, label: str, host: socket.socket) -> None:
        if label == "watch":
            self._keep_watch(host)
        elif label == "job":
            self._carry(Job(self._supervisor, messages.receive(host)), host)
        elif label == "ask":
            messages.send(host, self._answer(messages.receive(host)))
        elif label == "mirror":
            with host.makefile("rb") as reader, host.makefile("wb") as writer:
                mirror.serve(self._volume / layout.WORKSPACE, reader, writer)

    def _keep_watch(self, host: socket.socket) -> None:
        """It is the end of this program if the host leaves, or `hold` has another relay."""
        watched = [host, self._hold, self._supervisor.connection]
        try:
            host.sendall(ALIVE)
            while True:
                ready = select.select(watched, [], [])[0][-1]
                if ready is self._supervisor.connection:
                    watched.remove(ready)
                    host.sendall(WORKLOAD_IS_GONE)
                elif said := ready.recv(1):
                    host.sendall(said)
                else:
                    return
        finally:
            os._exit(0)

    def _carry(self, job: Job, host: socket.socket) -> None:
        self._jobs[pid := job.start.get("pid", 0)] = job
        try:
            job.carry(host)
        finally:
            if self._jobs.get(pid) is job and not job.is_main:
                self._jobs.pop(pid, None)

    def _answer(self, request: Message) -> Message:
        job = self._jobs.get(request.get("pid", -1))
        match request["do"]:
            case "resize":
                if job:
                    job.resize(request["columns"], request["rows"])
                return {}
            case "wait":
                return job.end if job and job.has_ended.wait() else GONE
            case "keep_work":
                self._hold.sendall(HAS_WORK if request["is_wanted"] else HAS_NO_WORK)
                return {}
            case "place":
                return self._place(request["files"])
        return self._supervisor.ask(request)

    def _place(self, files: dict[str, str]) -> Message:
        """Each is written in place, as the workload's container may have it mounted already."""
        try:
            for name, content in files.items():
                (path := self._volume / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode("latin-1"))
        except OSError as error:
            return {"error": error.strerror}
        return {}


def _accept_once(folder: Path) -> socket.socket:
    path = folder / layout.SUPERVISORS_SOCKET
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(START_SECONDS)
        listener.bind(str(path))
        listener.listen()
        try:
            return listener.accept()[0]
        except TimeoutError:
            raise SystemExit("the workload's container did not answer") from None
        finally:
            path.unlink()


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main(volume: str, *flags: str) -> NoReturn:
    os.umask(0o022)
    allow_enough_files()
    relay = Relay(Path(volume), has_workload=layout.NO_WORKLOAD not in flags)
    heard = time.monotonic()

    def pieces() -> Iterator[bytes]:
        nonlocal heard
        while piece := os.read(0, 4 * PIECE):
            heard = time.monotonic()
            yield piece

    channels = Channels(pieces(), _write, relay.take)
    threading.Thread(target=channels.serve, daemon=True).start()
    while time.monotonic() - heard < SILENCE_SECONDS and not channels.ended.wait(0.5):
        pass
    os._exit(0)  # A thread may hold the lock of standard output, which Python would wait for.


if __name__ == "__main__":
    main(*sys.argv[1:])
