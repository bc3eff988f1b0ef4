"""One of the rig's machines: a set of namespaces, and the process outside that holds them.

As a program, this is that process. It ends the machine and removes all of it when it is sent
SIGTERM. If it is killed, the kernel ends the machine, and `Machine.stop` removes the rest.
"""

import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cli import execute
from tests.support.relay import relay
from tests.support.waiting import wait_for

NODE = "198.18.0.1"
"""Each machine's own address."""
NAMESPACES = ["--mount", "--net", "--pid", "--uts", "--ipc"]


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.share = folder / "share"
        """It is /rig inside. The daemons' logs are in `logs` there."""

    def is_up(self):
        return self._holder() is not None and (self.share / "ready").exists()

    def prepare(self):
        """Makes its folder anew."""
        self.stop()
        shutil.copytree(Path(__file__).with_name("inside"), self.share / "scripts")
        for name in ("logs", "sockets"):
            (self.share / name).mkdir()

    def start(self, root, mounts):
        """`mounts` has folders by their places inside. It runs until `stop`."""
        log = self.folder.with_suffix(".log")
        pairs = [word for place, folder in mounts.items() for word in (folder, place)]
        with log.open("wb") as output:
            holder = subprocess.Popen(
                [sys.executable, "-m", __name__, self.folder, root, *pairs],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        with suppress(AssertionError):
            wait_for(lambda: self.is_up() or holder.poll() is not None, seconds=240)
        logs = [log, *self.share.glob("logs/*")]
        assert self.is_up(), "\n".join(f"{path}:\n{path.read_text()[-1500:]}" for path in logs)

    def stop(self):
        if holder := self._holder():
            os.kill(holder, signal.SIGTERM)
            wait_for(lambda: not is_running(holder), f"the end of {self.folder}", seconds=180)
        _remove(self.folder)

    def command(self, *command):
        """What runs `command` inside, as root."""
        settings = ["PATH=/opt/kubectl:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"]
        settings += ["KUBECONFIG=/rig/kubeconfig", "DOCKER_HOST=unix:///rig/sockets/engine"]
        return ["nsenter", "--target", self._pid(), *NAMESPACES, "env", "-i", *settings, *command]

    def run(self, *command, **options):
        return execute(self.command(*command), **options)

    def socket(self, *, outside=False):
        """A TCP socket in its network, or in the one beyond its link."""
        inner = "root/run/netns/outside" if outside else "ns/net"

        def make():
            with Path(f"/proc/{self._pid()}/{inner}").open() as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
            return socket.socket()

        # A thread has its own network namespace, and a socket keeps the one that it was made in.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    @contextmanager
    def serving(self, host_port):
        """A port of its own, at NODE, that leads to one on the real machine's loopback."""
        with self.socket() as listener:
            listener.bind((NODE, 0))
            listener.listen()
            relay(listener, lambda: socket.create_connection(("127.0.0.1", host_port)))
            try:
                yield listener.getsockname()[1]
            finally:
                listener.shutdown(socket.SHUT_RDWR)

    def connect(self, port):
        """To its own loopback."""
        return _connected(self.socket(), ("127.0.0.1", port))

    def _pid(self):
        return (self.folder / "pid").read_text().strip()

    def _holder(self):
        """Its process id, which counts only while it has the lock."""
        with suppress(FileNotFoundError), (self.folder / "holder").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
        return None


def is_running(pid):
    """One that has ended does not count, though its parent has yet to wait for it."""
    try:
        process = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    try:
        return not select.select([process], [], [], 0)[0]
    finally:
        os.close(process)


def connect_unix(path):
    return _connected(socket.socket(socket.AF_UNIX), str(path))


def _connected(connection, address):
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def _make_cgroups(name):
    """One in each hierarchy, by its mount point. Each is below ours, to keep its limits."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    ours = dict(line.split(":", 2)[1:] for line in lines)
    groups = {}
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, place, kind, options, *_ = line.split()
        if kind in ("cgroup", "cgroup2") and place.startswith("/sys/fs/cgroup"):
            has = set(options.split(",")) if kind == "cgroup" else {""}
            parent = Path(place + next(ours[key] for key in ours if key.split(",")[0] in has))
            groups[place] = group = parent / name
            group.mkdir(exist_ok=True)
            if "cpuset" in has:
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (group / setting).write_text((parent / setting).read_text())
    return groups


def _remove_cgroup(group):
    """Whether it is gone. That takes a moment after its last process has ended."""
    for folder, _, _ in group.walk(top_down=False):
        with suppress(OSError):
            folder.rmdir()
    return not group.exists()


def _remove(folder):
    """All that is left of a machine whose processes have been killed."""
    with suppress(FileNotFoundError):
        groups = [Path(line.split()[1]) for line in (folder / "cgroups").read_text().splitlines()]
        # A frozen process does not die until it is thawed.
        for state in [state for group in groups for state in group.glob("**/freezer.state")]:
            with suppress(OSError):
                state.write_text("THAWED")
        wait_for(lambda: all([*map(_remove_cgroup, groups)]), "the cgroups' end")
    if folder.exists():
        shutil.rmtree(folder)


def _boot(folder, root, mounts, groups):
    (folder / "cgroups").write_text(
        "".join(f"{place} {group}\n" for place, group in groups.items())
    )

    def join():
        for group in groups.values():
            (group / "cgroup.procs").write_text("0")

    command = ["setpriv", "--pdeathsig", "KILL", "unshare", *NAMESPACES, "--cgroup", "--kill-child"]
    command += ["bash", folder / "share/scripts/boot.sh", folder, root, folder.name, *mounts]
    return subprocess.Popen(command, preexec_fn=join)


def _offer_registry(common):
    port = int((common / "registry-port").read_text())
    relay(socket.create_server(("127.0.0.1", port)), lambda: connect_unix(common / "registry"))


def _hold(folder, root, mounts):
    os.chdir("/")
    rig = folder.parent
    told, telling = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(telling)
    signal.signal(signal.SIGTERM, lambda *_: None)
    with (folder / "holder").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(os.getpid(), file=lock, flush=True)
        groups = _make_cgroups(f"{rig.name}-{folder.name}")
        machine = _boot(folder, root, mounts, groups)
        try:
            if folder.name == "registry":
                _offer_registry(rig / "common")
            select.select([told, os.pidfd_open(machine.pid)], [], [])
        finally:
            machine.kill()
            machine.wait()
            _remove(folder)


if __name__ == "__main__":
    _hold(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
