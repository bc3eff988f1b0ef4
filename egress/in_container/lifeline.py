"""Process 1 of a workload whose runtime, such as gVisor, gives it a process namespace of its own.

usage: python -m egress.in_container.lifeline GATEWAY PORT

It prints a line once it has reached the gateway. It exits when the gateway has gone or its own
input closes, and the runtime then kills the whole container.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from egress.in_container.privileges import SET_DUMPABLE

NO_GATEWAY = 3
"""The status with which it exits."""
CONNECT_SECONDS, TRIES = 2, 3
PAUSE_SECONDS = 1
"""Before it connects again. A gateway that ends the run has told the host why by then."""
KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}


def connect(gateway: str, port: int) -> socket.socket | None:
    """The gateway records nothing of a connection to the proxy's port that stays silent."""
    for _ in range(TRIES):
        with suppress(OSError):
            connection = socket.socket()
            connection.settimeout(CONNECT_SECONDS)
            # As bytes, or a codec would be imported for it.
            connection.connect((gateway.encode(), port))
            with suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name, value in KEEPALIVE.items():
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            return connection
    return None


def main(gateway: str, port: str) -> int:
    ctypes.CDLL(None).prctl(SET_DUMPABLE, ctypes.c_ulong(0), 0, 0, 0)
    # Not every runtime shields process 1 from the workload's signals, as Linux does.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)  # For SIGCHLD, that reaps the workload's orphans.
    if connection := connect(gateway, int(port)):
        os.write(1, b"ready\n")
    while connection:
        with connection:
            if 0 in select.select([0, connection.fileno()], [], [])[0]:
                return 0
        time.sleep(PAUSE_SECONDS)
        connection = connect(gateway, int(port))
    return NO_GATEWAY


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
