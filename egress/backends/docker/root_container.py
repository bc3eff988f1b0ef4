"""Where a command runs as root, when the workload does not.

The engine gives a command no more capabilities than its container has, and the workload's has
none. So the command starts in a container of ours with the same network, processes and limits,
moves into the workload's files, and keeps only what a workload that is root has.
"""

from msgspec.structs import replace

from egress.backends.docker.account import ROOT_CAPABILITIES
from egress.backends.docker.engine import explained
from egress.backends.docker.images.catalog import python
from egress.backends.docker.images.commit import DEFAULT_PATH
from egress.backends.docker.workload import WorkloadContainer
from egress.in_container.as_root import PREFIX
from egress.in_container.processes import MARKER, PAUSE_PROGRAM
from egress.sandbox.accounts import Account
from egress.sandbox.commands import Command

TO_MOVE_IN = ("SYS_PTRACE", "SYS_CHROOT", "SETPCAP")


def as_root(workload: WorkloadContainer, command: Command, account: Account) -> tuple[str, Command]:
    """The container in which to start it, and what to start there. Not while it is paused."""
    with explained("look at the workload"):
        config = workload.engine.api.inspect_container(workload.id)["Config"]
    env = {"PATH": DEFAULT_PATH, "HOSTNAME": config["Hostname"]}
    env |= {"TERM": "xterm"} if command.terminal else {}
    env |= dict(line.split("=", 1) for line in config["Env"] or () if "=" in line) | command.env
    passed = {PREFIX + name: value for name, value in env.items()} | {MARKER: env[MARKER]}
    words = python("as_root", workload.account.uid, account.gid, command.folder, *command.words)
    return _running(workload), replace(command, words=tuple(words), env=passed, folder=None)


def _running(workload: WorkloadContainer) -> str:
    """A command may have killed the last one."""
    engine = workload.engine
    with workload.adding_a_container(), explained("start a container for root's commands"):
        if not workload.root_container:
            workload.root_container = _create(workload)
        engine.api.start(workload.root_container)
        return workload.root_container


def _create(workload: WorkloadContainer) -> str:
    return workload.engine.create(
        workload.run_lock.name("root"),
        image=workload.own.image,
        Labels=workload.run_lock.labels("root"),
        User="0:0",
        Entrypoint=[PAUSE_PROGRAM],
        Cmd=[],
        host=workload.confinement()
        | {
            "CapAdd": [*ROOT_CAPABILITIES, *TO_MOVE_IN],
            "ReadonlyRootfs": True,
            "Mounts": [workload.clients.for_workload],
        },
    )
