"""The Docker and Podman engines that the tests use, by the ways that users reach them."""

import os
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial

from tests.rigs import images
from tests.rigs.machine import connect_unix
from tests.rigs.relays import Connection, RigPortal
from tests.support.cli import execute
from tests.support.docker import LABEL, Portal, docker, sealed_network

# For each platform: its machine, and how the client reaches the engine.
ENGINES = {
    "local": (None, "unix"),
    "socket": ("docker", "unix"),
    "tcp": ("docker", "tcp"),
    "tls": ("docker", "tls"),
    "ssh": ("docker", "ssh"),
    "gvisor": ("docker", "unix"),
    "rootless-docker": ("rootless-docker", "unix"),
    "podman": ("podman", "unix"),
    "rootless-podman": ("rootless-podman", "unix"),
}
GVISOR = "runsc-files"
"""The one of the modes in inside/docker.sh in which everything works."""


class Engine(ExitStack):
    """`env` and `flags` make Egress use it, and `portal` leads from it to the tests' servers."""

    def __init__(self, rig, name):
        super().__init__()
        self.name = name
        self.runtime = GVISOR if name == "gvisor" else None
        machine, self._way = ENGINES[name]
        self.image, libraries = images.heavy_images()
        if machine:
            self.machine = rig.machine(machine)
            self._socket = self.machine.share / "sockets/engine"
            self.uplink = None
            self.portal = self.enter_context(RigPortal(self.machine))
        else:
            host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
            self._socket = host.removeprefix("unix://")
            self.uplink = self.enter_context(sealed_network())
            self.portal = self.enter_context(Portal(self.uplink, self.image))
        self.flags = ["--uplink", self.uplink] if self.uplink else []
        self.flags += ["--runtime", self.runtime] if self.runtime else []
        self._direct = {"DOCKER_HOST": f"unix://{self._socket}"}
        self.env = (
            self._direct if self._way == "unix" else self.enter_context(self.connection()).env
        )
        if machine:
            with rig.turn(f"{machine}-images"):
                images.load([self.image, libraries], self._direct)

    @contextmanager
    def connection(self):
        """A way to the engine that the caller may cut or silence."""
        dial = partial(connect_unix, self._socket)
        with tempfile.TemporaryDirectory(prefix="engine-") as folder:
            if self._way == "unix":
                listener = socket.create_server(f"{folder}/socket", family=socket.AF_UNIX)
                env = {"DOCKER_HOST": f"unix://{folder}/socket"}
            else:
                listener = socket.create_server(("127.0.0.1", 0))
                address = f"127.0.0.1:{listener.getsockname()[1]}"
                env = {"DOCKER_HOST": f"tcp://{address}"}
            if self._way == "tls":
                dial = partial(self.machine.connect, 2376)
                env |= {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": f"{self.machine.share}/tls"}
            elif self._way == "ssh":
                dial = partial(self.machine.connect, 22)
                path = f"{self.machine.share}/ssh/bin:{os.environ['PATH']}"
                env = {"DOCKER_HOST": f"ssh://root@{address}", "PATH": path}
            with Connection(listener, dial, env) as connection:
                yield connection

    def docker(self, *arguments, **options):
        """The docker command's output. It goes by no relay."""
        return docker(*arguments, **options, env=self._direct | {"DOCKER_TLS_VERIFY": None})

    def uncontained(self, *command):
        """Runs it in an ordinary container, as the control for what a sandbox cannot do."""
        flags = ["--rm", "--label", LABEL, *(["--network", self.uplink] if self.uplink else [])]
        env = self._direct | {"DOCKER_TLS_VERIFY": None}
        return execute(["docker", "run", *flags, self.image, *command], env=env)
