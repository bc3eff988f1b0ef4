"""A container of ours beside a workload that waits for commands, as its image may have no tools.

It shares the workload's process namespace and has no network. Its programs are `drain`, `stop` and
`transfer` in in_container/.
"""

import threading
from contextlib import closing, suppress

from egress.backends.docker.engine import DockerEngine, Streams, explained
from egress.backends.docker.gateway_containers import Attached, OwnContainers
from egress.backends.docker.images.catalog import python
from egress.errors import EgressError

CAPABILITIES = (
    *("SYS_PTRACE", "KILL"),  # To see and end another user's processes.
    *("SYS_CHROOT", "SETUID", "SETGID", "SETPCAP"),  # To become the workload's user, in its root.
    *("CHOWN", "DAC_OVERRIDE", "FOWNER"),  # What that user has, if it is root.
)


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


def launch(engine: DockerEngine, helper: str, *program: object) -> tuple[str, Streams]:
    """Starts a program in the helper's container. Gives the engine's id for it, and its streams."""
    with explained("reach into the sandbox"):
        job = engine.api.exec_create(helper, python(str(program[0]), *program[1:]), stdin=True)
    return job["Id"], engine.start_exec(job["Id"])


def stop(engine: DockerEngine, helper: str, *arguments: object) -> None:
    """Runs in_container/stop.py to its end, unless the sandbox has ended."""
    with suppress(EgressError), closing(launch(engine, helper, "stop", *arguments)[1]) as streams:
        for _ in streams:
            pass
