"""A folder of machines, each started when a process first asks for it.

As a program, this waits for the end of a test run and then removes its rig, in case it was killed.
"""

import os
import random
import select
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.rigs.installation import debian_root, kubectl_program, kubernetes_programs, locked
from tests.rigs.machine import Machine, is_running
from tests.support.certificates import Authority

KEPT_RIG = "EGRESS_TEST_RIG"
"""The variable that names the folder of a rig which outlives the test run."""
MACHINES = ("docker", "rootless-docker", "podman", "rootless-podman", "registry", "kubernetes")
# Not /tmp, which may be too small, or of a kind that cannot hold an overlay.
PARENT = Path("/var/tmp")
PREFIX = "egress-rig-of-"


class Rig:
    def __init__(self, folder, owner=None):
        """It ends with the process `owner`."""
        self.folder = Path(folder)
        self.shared = self.folder / "shared"
        """The one folder that the machines see, at the same path. It is for trying bind mounts."""
        self._owner = owner
        self._common = self.folder / "common"

    @classmethod
    def of_test_run(cls, process):
        if kept := os.environ.get(KEPT_RIG):
            return cls(kept)
        return cls(PARENT / f"{PREFIX}{process}", owner=process)

    def machine(self, name):
        machine = Machine(self.folder / name)
        with self.turn(name):
            if not machine.is_up():
                root = debian_root()
                mounts = {"/common": self._common, self.shared: self.shared}
                if name == "kubernetes":
                    mounts["/opt/kubernetes"] = kubernetes_programs()
                    mounts["/opt/kubectl"] = kubectl_program().parent
                self._prepare()
                machine.prepare()
                if name == "docker":
                    _prepare_clients(machine.share)
                machine.start(root, mounts)
        return machine

    def registry(self):
        """Its HOST:PORT, for the real machine, the cluster and the engines that run as root."""
        self.machine("registry")
        return f"127.0.0.1:{(self._common / 'registry-port').read_text()}"

    def turn(self, name):
        assert os.getuid() == 0, "the rig needs root: leave it out with -m 'not rig'"
        assert not self._owner or is_running(self._owner), "the test run has ended"
        with suppress(FileExistsError):
            self.folder.mkdir(mode=0o700, parents=True)
            if self._owner:
                self._remove_after_owner()
        return locked(self.folder / f"{name}.lock")

    def stop(self):
        if not (self._owner or self._common.exists()):
            return  # A folder that someone has named, and that is no rig's.
        with suppress(FileNotFoundError):
            for name in MACHINES:
                with locked(self.folder / f"{name}.lock"):  # It may be starting.
                    Machine(self.folder / name).stop()
            shutil.rmtree(self.folder)

    def end_test_run(self):
        if self._owner:
            self.stop()

    def _remove_after_owner(self):
        subprocess.run(
            ["setsid", "--fork", sys.executable, "-m", __name__, str(self._owner)],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )

    def _prepare(self):
        with self.turn("common"):
            if not self._common.exists():
                self.shared.mkdir()
                self.shared.chmod(0o1777)
                self._common.mkdir()
                (self._common / "registry-port").write_text(str(_unused_port()))


def _unused_port():
    """Below those that the kernel and the tests hand out, since it is bound only later."""
    while True:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _prepare_clients(share):
    """A DOCKER_CERT_PATH in `tls`, and in `ssh` a command of that name which knows the keys."""
    tls, ssh = share / "tls", share / "ssh"
    tls.mkdir()
    authority = Authority(tls)
    shutil.copy(authority.path, tls / "ca.pem")
    authority.issue("127.0.0.1").rename(tls / "server.pem")
    client = authority.issue("client")
    for name in ("cert.pem", "key.pem"):
        shutil.copy(client, tls / name)

    (ssh / "bin").mkdir(parents=True)
    (ssh / "config").write_text(
        f"IdentityFile {ssh}/client\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"HostKeyAlias rig\nUserKnownHostsFile {ssh}/known_hosts\n"
    )
    (ssh / "bin/ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {ssh}/config "$@"\n')
    (ssh / "bin/ssh").chmod(0o755)


def _remove_ownerless():
    for folder in PARENT.glob(f"{PREFIX}*"):
        if not is_running(owner := int(folder.name.removeprefix(PREFIX))):
            Rig(folder, owner).stop()


if __name__ == "__main__":
    os.chdir("/")
    _remove_ownerless()  # Of earlier test runs, where this process was killed too.
    with suppress(ProcessLookupError):
        select.select([os.pidfd_open(int(sys.argv[1]))], [], [])
    _remove_ownerless()
