"""A folder of machines, each started when a process first asks for it."""

import os
import random
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from tests.rigs.installation import debian_root, kubectl_program, kubernetes_programs, locked
from tests.rigs.machine import Machine
from tests.support.certificates import Authority

KEPT_RIG = "EGRESS_TEST_RIG"
"""The variable that names the folder of a rig which outlives the test run."""
MACHINES = ("docker", "rootless-docker", "podman", "rootless-podman", "registry", "kubernetes")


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
        # Not in /tmp, which may be too small, or of a kind that cannot hold an overlay.
        return cls(f"/var/tmp/egress-rig-{process}", owner=process)

    def machine(self, name):
        machine = Machine(self.folder / name)
        with self.turn(name):
            if not machine.is_up():
                assert os.getuid() == 0, "the rig needs root: leave it out with -m 'not rig'"
                root = debian_root()
                mounts = {"/common": self._common, self.shared: self.shared}
                if name == "kubernetes":
                    mounts["/opt/kubernetes"] = kubernetes_programs()
                    mounts["/opt/kubectl"] = kubectl_program().parent
                self._prepare()
                machine.prepare()
                if name == "docker":
                    _prepare_clients(machine.share)
                machine.start(root, mounts, self._owner)
        return machine

    def registry(self):
        """Its HOST:PORT, for the real machine, the cluster and the engines that run as root."""
        self.machine("registry")
        return f"127.0.0.1:{(self._common / 'registry-port').read_text()}"

    def turn(self, name):
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return locked(self.folder / f"{name}.lock")

    def stop(self):
        for name in MACHINES:
            Machine(self.folder / name).stop()
        if self._common.exists():  # Else this is no rig's folder.
            shutil.rmtree(self.folder)

    def end_test_run(self):
        if self._owner:
            self.stop()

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
