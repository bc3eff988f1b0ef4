"""The relay's side of the supervisor: its requests, and the streams of what it starts."""

import fcntl
import os
import select
import socket
import struct
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from egress.in_container.pod import messages
from egress.in_container.pod.messages import ERRORS, OUTPUT, Message

PIECE = 2**16
LATE_SECONDS = 2
"""How long a command's children may add to its output after it has ended, as on Docker."""
LARGEST_PIPE = 2**20
GONE: Message = {"status": 137, "gone": True}
"""The end of a job that died with the supervisor, or came after the workload's end."""


class SupervisorLink:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._sending = threading.Lock()

    def request(self, message: Message, files: Sequence[int] = ()) -> socket.socket:
        """Gives the socket on which the answers come. It is at its end if there will be none."""
        ours, theirs = socket.socketpair()
        with theirs, self._sending, suppress(OSError):
            messages.send(self.connection, message, [theirs.fileno(), *files])
        return ours

    def ask(self, message: Message) -> Message:
        with self.request(message) as answers, suppress(OSError):
            return messages.receive(answers)
        return GONE


class Job:
    """A command or a task. Its streams are pipes or a terminal, as a program expects."""

    def __init__(self, supervisor: SupervisorLink, request: Message) -> None:
        self.is_main = bool(request.get("main"))
        self.end, self.has_ended = GONE, threading.Event()
        self._outputs: dict[int, int] = {}
        """The descriptors that are not at their end, each with its kind of frame."""
        self._input: int | None = None
        self._terminal: int | None = None
        self._resizing = threading.Lock()
        self._taken = 0
        self._failure, theirs = os.pipe()
        given = [theirs] if request.get("terminal") else [theirs, *self._make_pipes()]
        self._answers = supervisor.request(request, given)
        for descriptor in given:
            os.close(descriptor)
        self.start = GONE
        """The supervisor's first answer, with `pid` or `error`."""
        with suppress(OSError):
            self.start, files = messages.receive_with_files(self._answers)
            if files:
                self._terminal = files[0]
                self._outputs[os.dup(files[0])], self._input = OUTPUT, os.dup(files[0])
        self._woken, self._wake = os.pipe()
        threading.Thread(target=self._await_end, daemon=True).start()

    def carry(self, host: socket.socket) -> None:
        """Sends its start, why that failed if it did, its output, and its end with byte counts."""
        sent = 0
        with ExitStack() as after:
            after.callback(self._close, host)
            failure = after.enter_context(os.fdopen(self._failure, "rb"))
            if self._input is not None:
                passed = (host.dup(), self._input)
                threading.Thread(target=self._pass_input, args=passed, daemon=True).start()
            messages.send(host, self.start)
            messages.send(host, {"failure": os.fsdecode(failure.read(PIECE))})
            for kind, piece in self._output():
                messages.send_frame(host, kind, piece)
                sent += len(piece)
            self.has_ended.wait()
            messages.send(host, self.end | {"sent": sent, "taken": self._taken})

    def resize(self, columns: int, rows: int) -> None:
        with self._resizing, suppress(OSError, struct.error):
            if self._terminal is not None:
                size = struct.pack("4H", rows, columns, 0, 0)
                fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, size)

    def _make_pipes(self) -> list[int]:
        theirs, self._input = os.pipe()
        (output, their_output), (errors, their_errors) = os.pipe(), os.pipe()
        self._outputs = {output: OUTPUT, errors: ERRORS}
        return [theirs, their_output, their_errors]

    def _await_end(self) -> None:
        with self._answers, suppress(OSError):
            self.end = messages.receive(self._answers)
        self.has_ended.set()
        os.close(self._wake)

    def _output(self) -> Iterator[tuple[int, bytes]]:
        """The main command's has no time limit, as its end is that of all the others."""
        for descriptor in self._outputs:
            os.set_blocking(descriptor, False)
        while self._outputs and (self.is_main or not self.has_ended.is_set()):
            yield from self._next_pieces(None, *([] if self.is_main else [self._woken]))
        deadline = time.monotonic() + LATE_SECONDS
        while self._outputs and (left := deadline - time.monotonic()) > 0:
            yield from self._next_pieces(left)
        # A slow reader has used that time up, and what the command wrote is still in the pipes.
        for descriptor, kind in list(self._outputs.items()):
            room = LARGEST_PIPE
            while room > 0 and (piece := self._read(descriptor)):
                room -= len(piece)
                yield kind, piece

    def _next_pieces(self, seconds: float | None, *wakers: int) -> Iterator[tuple[int, bytes]]:
        waiting = select.poll()
        for descriptor in (*self._outputs, *wakers):
            waiting.register(descriptor, select.POLLIN)
        for descriptor, _ in waiting.poll(None if seconds is None else seconds * 1000):
            if (kind := self._outputs.get(descriptor)) and (piece := self._read(descriptor)):
                yield kind, piece

    def _read(self, descriptor: int) -> bytes:
        try:
            if piece := os.read(descriptor, PIECE):
                return piece
        except BlockingIOError:
            return b""
        except OSError:
            pass  # A terminal's way to end.
        del self._outputs[descriptor]
        os.close(descriptor)
        return b""

    def _pass_input(self, host: socket.socket, to: int) -> None:
        waiting = select.poll()
        waiting.register(to, select.POLLOUT)
        with host, suppress(OSError):
            try:
                while left := memoryview(host.recv(PIECE)):
                    self._taken += len(left)
                    while left and waiting.poll()[0][1] == select.POLLOUT:
                        with suppress(BlockingIOError):
                            left = left[os.write(to, left) :]
                    if left:
                        break
            finally:
                os.close(to)
                host.shutdown(socket.SHUT_RD)

    def _close(self, host: socket.socket) -> None:
        with suppress(OSError):
            host.shutdown(socket.SHUT_RDWR)
        with self._resizing:
            if self._terminal is not None:
                os.close(self._terminal)
                self._terminal = None
        os.close(self._woken)
        if self._outputs:
            threading.Thread(target=self._drain, daemon=True).start()

    def _drain(self) -> None:
        """A process that was left in the background would die of SIGPIPE when it next printed."""
        while self._outputs:
            for _ in self._next_pieces(None):
                pass
