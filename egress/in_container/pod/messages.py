"""Frames on a stream socket: between the host and the relay, and the relay and the supervisor."""

import json
import socket
import struct
import time
from collections.abc import Sequence
from typing import Any

MESSAGE, OUTPUT, ERRORS = range(3)
"""A frame's kind: a JSON object, or a piece of the stream with that number."""
LARGEST = 2**24
"""More than the kernel lets a command's words and variables be, even as JSON."""
MOST_DESCRIPTORS = 5
ALIVE, POD_IS_GOING, WORKLOAD_IS_GONE = b".", b"P", b"W"
"""The channel `watch` has these single bytes, and no frames."""
HAS_WORK, HAS_NO_WORK = b"+", b"-"
"""From the relay to `hold`."""
_HEAD = struct.Struct(">BI")

Message = dict[str, Any]


def send_frame(to: socket.socket, kind: int, content: bytes, files: Sequence[int] = ()) -> None:
    frame = _HEAD.pack(kind, len(content)) + content
    sent = socket.send_fds(to, [frame[:1]], files) if files else 0
    to.sendall(frame[sent:])


def send(to: socket.socket, message: Message, files: Sequence[int] = ()) -> None:
    send_frame(to, MESSAGE, json.dumps(message).encode(), files)


def receive_frame(source: socket.socket, begun: bytes = b"") -> tuple[int, bytes]:
    """Raises OSError unless a whole one comes."""
    kind, size = _HEAD.unpack(begun + _exactly(source, _HEAD.size - len(begun)))
    if kind > ERRORS or size > LARGEST:
        raise ConnectionError("this is no frame")
    return kind, _exactly(source, size)


def receive(source: socket.socket) -> Message:
    return decoded(receive_frame(source)[1])


def receive_with_files(source: socket.socket) -> tuple[Message, list[int]]:
    begun, files, _, _ = socket.recv_fds(source, 1, MOST_DESCRIPTORS)
    return decoded(receive_frame(source, begun)[1]), files


def decoded(content: bytes) -> Message:
    try:
        message = json.loads(content)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ConnectionError("this is no message")
    return message


def connect(path: str) -> socket.socket:
    """Waits until something listens there, as the pod's containers start in any order."""
    began = time.monotonic()
    while (connection := socket.socket(socket.AF_UNIX)).connect_ex(path):
        connection.close()
        time.sleep(min(0.01 + (time.monotonic() - began) / 100, 1))
    return connection


def _exactly(source: socket.socket, size: int) -> bytes:
    content = bytearray()
    while len(content) < size:
        if not (piece := source.recv(min(size - len(content), 2**20))):
            raise ConnectionError("the connection has ended")
        content += piece
    return bytes(content)
