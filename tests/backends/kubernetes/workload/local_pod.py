"""A workload's pod with no cluster: its real programs, as processes of this machine.

The workload's container is a process namespace, in which the user has no capability.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

from egress.backends.kubernetes.pod_link import PodLink
from egress.backends.kubernetes.workload.files import PodFiles
from egress.backends.kubernetes.workload.process import PodProcess
from egress.in_container.pod import layout
from egress.sandbox.commands import STDERR, STDOUT

CONTAINER = ["unshare", "--map-user=1000", "--map-group=1000", "--pid", "--fork", "--kill-child"]
ENV = {"PATH": "/usr/bin:/bin"}


def program(name, *arguments):
    return [sys.executable, "-m", f"egress.in_container.pod.{name}", *map(str, arguments)]


class Exec:
    """As the cluster's: a `Pipe` to a program in the relay's container."""

    last_error = ""

    def __init__(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, **pipes)

    def output(self):
        with self.process.stdout as output:
            yield from iter(output.read1, b"")

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def close(self):
        with suppress(OSError):
            self.process.stdin.close()


class LocalPod(ExitStack):
    """With `is_empty`, the image has no file at all. Else it has this machine's."""

    def __init__(self, folder, *, is_empty=False):
        super().__init__()
        self.volume, self.log, self.news = folder / "volume", folder / "log", []
        self.workspace = self.volume / layout.WORKSPACE
        subprocess.run(program("runtime", self.volume), check=True)
        runtime, root = self.volume / layout.RUNTIME, []
        if is_empty:
            (self.volume / "proc").mkdir()
            runtime, root = f"/{layout.RUNTIME}", [f"--root={self.volume}"]
        words = layout.in_runtime(runtime, "supervisor", f"{runtime}/{layout.SUPERVISORS_SOCKET}")
        self._supervising = [*CONTAINER, *root, "--mount-proc", *words]
        self.hold = self._start(program("hold", self.volume))
        self.container = self.start_container()
        self.relay = self._exec()
        self.link = PodLink(self.relay, self.news.append)
        self.files = PodFiles(self.link)

    def start_container(self):
        return self._start(self._supervising, ENV | {"OF_THE_IMAGE": "yes", "PYTHONHOME": "/none"})

    def start(self, script, **request):
        """A list of words, or a text for the shell."""
        words = ["sh", "-c", script] if isinstance(script, str) else script
        usual = {"words": words, "env": ENV, "folder": str(self.workspace)}
        return PodProcess(self.link, usual | request)

    def run(self, script, **request):
        """Gives the status, the output and the errors."""
        with self.start(script, **request).followed(None) as process:
            process.end_input()
            return finish(process)

    def find(self, resource, fieldSelector):
        """With `exec`, what `rescue` asks of a cluster."""
        relay = {"name": "relay", "state": {"running": {}}}
        status = {"podIP": "192.0.2.1", "containerStatuses": [relay]}
        return [{"status": status}] if self.hold.poll() is None else []

    def exec(self, pod, container, words):
        return self._exec(*words[words.index(layout.VOLUME) + 1 :])

    def _exec(self, *flags):
        relay = Exec(program("relay", self.volume, *flags))
        self.callback(relay.process.wait)
        self.callback(relay.process.kill)
        return relay

    def _start(self, command, env=os.environ):
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = self.enter_context(subprocess.Popen(command, env=env, **streams))
        self.callback(process.kill)
        return process


def finish(process):
    streams = {STDOUT: bytearray(), STDERR: bytearray()}
    for stream, piece in process:
        streams[stream] += piece
    return process.wait().status, bytes(streams[STDOUT]), bytes(streams[STDERR])


def read_until(process, wanted):
    seen = b""
    for _, piece in process:
        if wanted in (seen := seen + piece):
            return seen
    raise AssertionError(f"no {wanted} in {seen}")
