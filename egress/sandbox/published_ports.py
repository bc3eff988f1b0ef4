"""Ports on the host's loopback that lead to the workload's loopback.

A connection is only ever opened from the host's side, and its bytes are relayed unread.
"""

import errno
import re
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from egress.errors import EgressError
from egress.in_container.loopback import LOOPBACK
from egress.in_container.relay import YES, accepted, hang_up, relay
from egress.policy.model import PublishedPort
from egress.sandbox.relay import Pipe, channels_to
from egress.threads import in_background

MOST_CONNECTIONS = 256
"""For all of a run's ports. More wait their turn: each takes three of the host process's files."""
MOST_PORTS = 64
REQUEST_SECONDS = 1
"""How long a client that has no server is given to turn out to be a browser."""

_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_WANTS_A_PAGE = re.compile(rb"GET /.*\naccept: *text/html", re.DOTALL | re.IGNORECASE)


class WorkloadLoopback:
    """The way to the workload's loopback. The pipe's program is in_container/loopback.py."""

    def __init__(self, pipe: Pipe) -> None:
        self._channels = channels_to(pipe, "publishes ports")
        self.close = pipe.close

    def connect(self, port: int) -> socket.socket | None:
        """None if nothing listens there. Raises OSError if the program has gone."""
        with ExitStack() as unless_connected:
            server = unless_connected.enter_context(self._channels.open(str(port)))
            if not (answer := server.recv(1)):
                raise ConnectionResetError
            if answer != YES:
                return None
            unless_connected.pop_all()
        return server


class PublishedPorts:
    """A run's. A port is reserved, then recorded by the caller, and only then opened."""

    def __init__(self, reach_workload: Callable[[], WorkloadLoopback]) -> None:
        self._reach_workload = reach_workload
        self._loopback: WorkloadLoopback | None = None
        self._reserved: dict[PublishedPort, list[socket.socket]] = {}
        self._open: dict[PublishedPort, list[socket.socket]] = {}
        self._connections: set[socket.socket] = set()
        self._turns = threading.Semaphore(MOST_CONNECTIONS)
        self._changing = threading.Lock()
        self._closed = False

    @property
    def ports(self) -> tuple[PublishedPort, ...]:
        """Those that are open."""
        return tuple(self._open)

    def reserve(self, ports: Iterable[PublishedPort]) -> None:
        """Fails if the host's port is taken. Nothing can connect yet."""
        with self._changing:
            for port in ports:
                self._reserve(port)

    def open_reserved(self) -> None:
        """Once the start record, which lists them, is in the log."""
        with self._changing:
            for port in list(self._reserved):
                self._listen(port, self._workload_loopback())

    def add(self, port: PublishedPort, record: Callable[[], object]) -> None:
        """It opens only if `record` returns. One that is open already stays as it is."""
        with self._changing:
            if self._closed:
                raise EgressError("the sandbox has ended.")
            if port in self._open or port in self._reserved:
                return
            self._reserve(port)
            try:
                loopback = self._workload_loopback()
                record()
                self._listen(port, loopback)
            finally:
                for listener in self._reserved.pop(port, ()):
                    listener.close()

    def close(self) -> None:
        """No container is made after this, so the cleaning up finds them all."""
        with self._changing:
            self._closed = True
            for ports in (self._reserved, self._open):
                while ports:
                    for listener in ports.popitem()[1]:
                        hang_up(listener)
                        listener.close()
            for connection in self._connections.copy():
                hang_up(connection)
            if loopback := self._loopback:
                self._loopback = None
                loopback.close()

    def _reserve(self, port: PublishedPort) -> None:
        others = (*self._reserved, *self._open)
        if taken := next((each for each in others if each.host_port == port.host_port), None):
            raise EgressError(
                f"localhost:{port.host_port} already leads to the sandbox's port {taken.port}. "
                + _choose_another(port)
            )
        if len(others) >= MOST_PORTS:
            raise EgressError(f"a sandbox can publish at most {MOST_PORTS} ports.")
        self._reserved[port] = _bound(port)

    def _workload_loopback(self) -> WorkloadLoopback:
        self._loopback = self._loopback or self._reach_workload()
        return self._loopback

    def _listen(self, port: PublishedPort, loopback: WorkloadLoopback) -> None:
        try:
            for listener in self._reserved[port]:
                listener.listen(socket.SOMAXCONN)
        except OSError as error:  # Two may reserve one port, and the first to listen has it.
            raise _cannot_publish(port, error) from None
        self._open[port] = self._reserved.pop(port)
        for listener in self._open[port]:
            in_background(self._accept, listener, port.port, loopback)

    def _accept(self, listener: socket.socket, port: int, loopback: WorkloadLoopback) -> None:
        for client in accepted(listener):
            self._turns.acquire()
            in_background(self._serve, client, port, loopback)

    def _serve(self, client: socket.socket, port: int, loopback: WorkloadLoopback) -> None:
        try:
            with suppress(OSError), ExitStack() as held:
                self._hold(client, held)
                if self._closed:
                    return
                if server := loopback.connect(port):
                    relay(client, self._hold(server, held))
                else:
                    _turn_away(client, port)
        finally:
            self._turns.release()

    def _hold(self, connection: socket.socket, held: ExitStack) -> socket.socket:
        """So that `close` finds it."""
        self._connections.add(held.enter_context(connection))
        held.callback(self._connections.discard, connection)
        return connection


def _bound(port: PublishedPort) -> list[socket.socket]:
    """On both addresses, so that `localhost` cannot lead to another program."""
    listeners = []
    with ExitStack() as on_failure:
        for family, address in LOOPBACK.items():
            try:
                with ExitStack() as unless_bound:
                    listener = unless_bound.enter_context(socket.socket(family))
                    # Or the connections of the run before would keep the port for a minute.
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    listener.bind((address, port.host_port))
                    on_failure.push(unless_bound.pop_all())
                    listeners.append(listener)
            except OSError as error:
                if family == socket.AF_INET or error.errno not in _NO_IPV6:
                    raise _cannot_publish(port, error) from None
        on_failure.pop_all()
    return listeners


def _cannot_publish(port: PublishedPort, error: OSError) -> EgressError:
    why = {
        errno.EADDRINUSE: "another program or sandbox is using it",
        errno.EACCES: "only root may listen on so low a port",
    }.get(error.errno or 0, error.strerror)
    return EgressError(
        f"cannot publish on localhost:{port.host_port}: {why}. {_choose_another(port)}"
    )


def _choose_another(port: PublishedPort) -> str:
    other = port.host_port + 1 if 1024 <= port.host_port < 65535 else 8080
    return f"Choose another HOST_PORT, as in {other}:{port.port}."


def _turn_away(client: socket.socket, port: int) -> None:
    """A browser gets a page that reloads. A program that waits for the server gets no answer."""
    client.settimeout(REQUEST_SECONDS)
    # Also because closing with bytes unread would reset the connection.
    if _WANTS_A_PAGE.match(client.recv(1 << 16)):
        words = f"Egress: nothing in the sandbox listens on port {port} yet. This page reloads.\n"
        head = (
            "HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\n"
            f"Refresh: 2\r\nConnection: close\r\nContent-Length: {len(words)}\r\n\r\n"
        )
        client.sendall((head + words).encode())
