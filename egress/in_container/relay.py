"""Accepting connections and copying their bytes unread, at either end of a relayed port."""

import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from egress.in_container.channels import PIECE, Channels, Opened

GREETING = "hello"
"""The label of the host's first channel. A program that is ready answers it with YES."""
YES, NO = b"+", b"-"
ENOUGH_FILES = 8192
"""A relayed connection takes three at each end. A process may start with a limit of 256."""


def allow_enough_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, ENOUGH_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def channels_to_host(on_open: Opened | None = None) -> Channels:
    """Over this process's standard input and output."""

    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def take(label: str, host: socket.socket) -> None:
        if label == GREETING:
            host.sendall(YES)
        elif on_open:
            on_open(label, host)

    allow_enough_files()
    return Channels(iter(lambda: os.read(0, 4 * PIECE), b""), write, take)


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
