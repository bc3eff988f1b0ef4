"""A container of ours through which the host reaches the workload's loopback, to publish a port.

It shares the workload's network namespace and nothing else, so the workload cannot see, signal or
stand in for its program, which is in_container/loopback.py.
"""

import os
import socket

from egress.backends.docker.engine import bind
from egress.backends.docker.gateway_containers import Attached, OwnContainers
from egress.backends.docker.images.catalog import python
from egress.errors import EgressError
from egress.in_container.loopback import FAMILIES
from egress.unix_sockets import socket_address

ROLE = "loopback"
FOLDER, SOCKET = "/egress/loopback", "sockets.sock"


class LoopbackContainer(Attached):
    """It runs once it is made. The tripwire must be running."""

    def __init__(self, own: OwnContainers, tripwire: str) -> None:
        self._folder = own.run_lock.folder(ROLE)
        host = {
            "NetworkMode": f"container:{tripwire}",
            "Mounts": [bind(self._folder, FOLDER, writable=True)],
            "ReadonlyRootfs": True,
            "Memory": 2**26,
            "PidsLimit": 32,
        }
        user, command = f"{os.getuid()}:{os.getgid()}", python("loopback", f"{FOLDER}/{SOCKET}")
        super().__init__(own, ROLE, host, User=user, Cmd=command)
        try:
            self.start()
            if not next(self.lines(), None):
                raise EgressError(f"the container that publishes ports died. {self.last_error}")
        except BaseException:
            self.close()
            own.engine.remove(self.id)  # Its name is needed for another try.
            raise

    def sockets(self) -> list[socket.socket]:
        with socket.socket(socket.AF_UNIX) as channel:
            with socket_address(self._folder / SOCKET) as address:
                channel.connect(address)
            descriptors = socket.recv_fds(channel, 1, len(FAMILIES))[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def close(self) -> None:
        self.streams.close()
