"""A command, or one of the supervisor's tasks, that runs in the workload's container."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from egress.backends.kubernetes.pod_link import PodLink, WorkloadGone
from egress.errors import EgressError
from egress.in_container.pod import messages
from egress.in_container.pod.messages import MESSAGE, Message
from egress.in_container.processes import MARKER
from egress.in_container.relay import hang_up
from egress.sandbox.commands import KILLED, STDERR, TIMED_OUT, Exit


class End(Struct, frozen=True):
    status: int
    gone: bool = False
    out_of_memory: bool = False
    sent: int = 0
    taken: int = 0
    """The bytes of output and of input, as the pod has counted them."""

    @staticmethod
    def of(message: Message) -> "End":
        with suppress(msgspec.ValidationError):
            if 0 <= (end := msgspec.convert(message, End)).status <= 255:
                return end
        return End(KILLED, gone=True)


class PodProcess:
    """A `Process`. Its output is whole only if its end follows, with the same count of bytes."""

    def __init__(self, link: PodLink, request: Message) -> None:
        self._link, self._is_terminal = link, bool(request.get("terminal"))
        self._marker = request.get("env", {}).get(MARKER) or os.urandom(8).hex()
        self._expired = self._cancelled = self._in_a_line = False
        self._failure: str | None = None
        self._received = 0
        self.end: End | None = None
        self._channel = link.open("job", {"do": "start"} | request)
        start = self._message()
        if "pid" not in start:
            self.close()
            if "error" in start:
                raise EgressError(f"the sandbox cannot start a process: {start['error']!r}.")
            raise WorkloadGone
        self.pid = start["pid"]

    @contextmanager
    def followed(self, timeout: float | None) -> Iterator["PodProcess"]:
        """Kills it after `timeout`, or if the block raises."""
        timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), self._expire)
        try:
            if timeout is not None:
                timer.start()
            yield self
        except BaseException:
            if not self._cancelled:
                self._kill()
            raise
        finally:
            timer.cancel()
            self.close()

    def why_not_started(self) -> str:
        """Empty if it has. For the thread that reads its output."""
        if self._failure is None:
            self._failure = str(self._message().get("failure", ""))
        return self._failure

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        if self._failure is None and (why := self.why_not_started()):
            yield STDERR, f"{why}\n".encode(errors="replace")
        while self.end is None:
            try:
                kind, content = messages.receive_frame(self._channel)
                if kind == MESSAGE:
                    end = End.of(messages.decoded(content))
                    self.end = end if end.sent == self._received else End(KILLED, gone=True)
            except OSError:
                self.end = End(KILLED, gone=True)
            if self.end is None:
                self._received += len(content)
                yield kind, content

    def write(self, data: bytes) -> None:
        self._channel.sendall(data)
        self._in_a_line = not data.endswith((b"\n", b"\r")) if data else self._in_a_line

    def end_input(self) -> None:
        """A terminal gets Ctrl-D. After part of a line, the first only hands that part over."""
        with suppress(OSError):
            if self._is_terminal:
                self._channel.sendall(b"\x04" * (1 + self._in_a_line))
            else:
                self._channel.shutdown(socket.SHUT_WR)

    def resize(self, columns: int, rows: int) -> None:
        with suppress(EgressError):
            self._link.ask("resize", pid=self.pid, columns=columns, rows=rows)

    def signal(self, number: int) -> None:
        with suppress(EgressError):
            self._link.ask("signal", pid=self.pid, number=int(number))

    def cancel(self) -> None:
        if not self.end:
            self._cancelled = True
            self._kill()
            hang_up(self._channel)

    def wait(self) -> Exit:
        for _ in self:
            pass
        assert self.end
        if self._cancelled:
            raise EgressError("it was killed, as its caller had left")
        if self._expired:
            return Exit(TIMED_OUT, True)
        if self.end.gone:
            raise WorkloadGone
        return Exit(self.end.status)

    def close(self) -> None:
        hang_up(self._channel)
        self._channel.close()

    def _message(self) -> Message:
        with suppress(OSError):
            return messages.receive(self._channel)
        return {}

    def _expire(self) -> None:
        """One that has ended in time is not late because its reader is."""
        is_running = True
        with suppress(EgressError):
            is_running = self._link.ask("is_running", pid=self.pid).get("is_running", True)
        if is_running and not self.end:
            self._expired = True
            self._kill()

    def _kill(self) -> None:
        try:
            self._link.ask("kill", pid=self.pid, marker=self._marker)
        except EgressError:
            hang_up(self._channel)
