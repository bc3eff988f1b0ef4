"""Accepting connections on the host, and copying their bytes unread."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress


def accepted(listener: socket.socket) -> Iterator[socket.socket]:
    """Until `hang_up` and `close` end it."""
    while listener.fileno() >= 0:
        try:
            yield listener.accept()[0]
        except OSError:
            time.sleep(0.1)  # Closed, or out of descriptors for now.


def hang_up(connection: socket.socket) -> None:
    """Wakes each thread that waits on it, which closing alone would not."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def relay(client: socket.socket, server: socket.socket) -> None:
    """Returns when both directions have ended. Either may end long before the other."""
    for each in (client, server):
        if each.family != socket.AF_UNIX:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    upward = threading.Thread(target=_copy, args=(client, server), daemon=True)
    upward.start()
    _copy(server, client)
    upward.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    how = socket.SHUT_WR
    try:
        while data := source.recv(1 << 16):
            sink.sendall(data)
    except OSError:
        how = socket.SHUT_RDWR
    with suppress(OSError):
        sink.shutdown(how)
