"""A container of ours through which the host reaches the workload's loopback, to publish a port.

It shares the workload's network namespace and nothing else, so the workload cannot see, signal or
stand in for its program, which is in_container/loopback.py.
"""

from egress.backends.docker.gateway_containers import OWN_USER, Attached, OwnContainers, room_for
from egress.backends.docker.images.catalog import python
from egress.sandbox.published_ports import MOST_CONNECTIONS, WorkloadLoopback

ROLE = "loopback"


def reach_loopback(own: OwnContainers, tripwire: str) -> WorkloadLoopback:
    """The tripwire must be running."""
    host = room_for(MOST_CONNECTIONS) | {"NetworkMode": f"container:{tripwire}"}
    container = Attached(own, ROLE, host, User=OWN_USER, Cmd=python("loopback"))
    try:
        container.start()
        return WorkloadLoopback(container)
    except BaseException:
        container.close()
        own.engine.remove(container.id)  # Its name is needed for another try.
        raise
