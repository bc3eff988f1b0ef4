"""A container of ours beside a workload that waits for commands, as its image may have no tools.

It shares the workload's process namespace and has no network. Its programs are `drain`, `stop` and
`transfer` in in_container/.
"""

import threading
from contextlib import closing, suppress

from msgspec import Struct

from egress.backends.docker.engine import DockerEngine, Streams, explained
from egress.backends.docker.gateway_containers import Attached, OwnContainers
from egress.backends.docker.images.catalog import python
from egress.errors import EgressError
from egress.in_container.portable_python import portable_command
from egress.in_container.processes import OWN_PYTHON

CAPABILITIES = (
    *("SYS_PTRACE", "KILL"),  # To see and end another user's processes.
    *("SYS_CHROOT", "SETUID", "SETGID", "SETPCAP"),  # To become the workload's user, in its root.
    *("CHOWN", "DAC_OVERRIDE", "FOWNER"),  # What that user has, if it is root.
)


class Reach(Struct, frozen=True):
    """Where the programs run that get at a workload's processes and files."""

    container: str
    workloads_user: str = ""
    """Given if that is the workload's own container, and not the helper's: see lifeline.py."""

    def command(self, program: object, *arguments: object) -> list[str]:
        if self.workloads_user:
            return portable_command(OWN_PYTHON, f"egress.in_container.{program}", *arguments)
        return python(str(program), *arguments)


class Helper(Attached):
    def __init__(self, own: OwnContainers, tripwire: str) -> None:
        host = {
            "NetworkMode": "none",
            "PidMode": f"container:{tripwire}",
            "CapAdd": list(CAPABILITIES),
            "ReadonlyRootfs": True,
            "Memory": 2**29,
            "PidsLimit": 256,
        }
        super().__init__(own, "helper", host, User="0:0", Cmd=python("drain"))
        self._telling = threading.Lock()

    def start(self) -> None:
        super().start()
        if not next(self.lines(), None):
            raise EgressError(f"the helper container could not start. {self.last_error}")

    def tell(self, line: str) -> None:
        """If it is gone, so is the sandbox, and the command's own streams say so."""
        with self._telling, suppress(OSError):
            self.streams.write(f"{line}\n".encode())


def launch(engine: DockerEngine, reach: Reach, *program: object) -> tuple[str, Streams]:
    """Gives the engine's id for the program, and its streams."""
    words, user = reach.command(*program), reach.workloads_user
    with explained("reach into the sandbox"):
        job = engine.api.exec_create(reach.container, words, stdin=True, user=user, workdir="/")
    return job["Id"], engine.start_exec(job["Id"])


def stop(engine: DockerEngine, reach: Reach, *arguments: object) -> None:
    """Runs in_container/stop.py to its end, unless the sandbox has ended."""
    with suppress(EgressError), closing(launch(engine, reach, "stop", *arguments)[1]) as streams:
        for _ in streams:
            pass
