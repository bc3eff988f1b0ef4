"""The host's one connection to the workload's pod. Its other end is in_container/pod/relay.py."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from egress.errors import EgressError
from egress.in_container.channels import PIECE, Channels
from egress.in_container.pod import messages
from egress.in_container.pod.messages import ALIVE, Message
from egress.in_container.relay import allow_enough_files, hang_up
from egress.sandbox.relay import READY_SECONDS, Pipe
from egress.threads import in_background

RELAY = "relay"
"""The container in which the other end runs."""
BEAT_SECONDS = 3
SILENT_BEATS = 15
"""Beats are counted, and not seconds, as this process may have been suspended."""
ANSWER_SECONDS = 60
LOST = b""


class WorkloadGone(EgressError):
    """Its container has ended, or the pod cannot be reached."""

    def __init__(self) -> None:
        super().__init__("the sandbox ended first")


class PodLink:
    def __init__(self, pipe: Pipe, on_news: Callable[[bytes], object]) -> None:
        """Returns once the pod is ready. `on_news` gets the relay's, and at last LOST."""
        allow_enough_files()
        self._pipe, self._on_news = pipe, on_news
        self._unanswered = 0
        self._channels = Channels(self._pieces(), pipe.write)
        self.ended = self._channels.ended
        in_background(self._serve)
        try:
            watch = self._channels.open("watch")
            watch.settimeout(READY_SECONDS)
            is_ready = watch.recv(1) == ALIVE
        except OSError:
            is_ready = False
        if not is_ready:
            pipe.close()
            raise EgressError(f"the workload's pod did not get ready. {pipe.last_error}".strip())
        watch.settimeout(None)
        in_background(self._beat, watch)
        in_background(self._listen, watch)

    def close(self) -> None:
        """It kills the workload, and ends the pod unless that keeps work."""
        self._pipe.close()

    def keep_work(self, is_wanted: bool) -> None:
        """Whether the pod is to outlast this connection, so that `rescue` can fetch from it."""
        with suppress(WorkloadGone):
            self.ask("keep_work", is_wanted=is_wanted)

    def open(self, label: str, request: Message | None = None) -> socket.socket:
        try:
            channel = self._channels.open(label)
        except OSError as error:
            if self.ended.is_set():
                raise WorkloadGone from None
            raise EgressError(f"cannot reach the workload's pod: {error.strerror}.") from None
        if request:
            with suppress(OSError):  # Whoever reads it finds that out.
                messages.send(channel, request)
        return channel

    def ask(self, do: str, *, seconds: float | None = ANSWER_SECONDS, **more: Any) -> Message:
        with self.open("ask", {"do": do} | more) as channel:
            channel.settimeout(seconds)
            try:
                answer = messages.receive(channel)
            except TimeoutError:
                raise EgressError(f"the workload's pod did not answer in {seconds:g}s.") from None
            except OSError:
                raise WorkloadGone from None
        if answer.get("gone"):
            raise WorkloadGone
        if "error" in answer:
            raise EgressError(f"`{do}` failed in the workload's pod: {answer['error']!r}.")
        return answer

    @contextmanager
    def mirror(self) -> Iterator[tuple[Iterator[bytes], Callable[[bytes], object]]]:
        """A `Mirror`'s way to connect."""

        def pieces() -> Iterator[bytes]:
            with suppress(OSError):
                yield from iter(lambda: channel.recv(4 * PIECE), b"")

        with self.open("mirror") as channel:
            yield pieces(), channel.sendall

    def _pieces(self) -> Iterator[bytes]:
        for piece in self._pipe.output():
            self._unanswered = 0
            yield piece

    def _serve(self) -> None:
        try:
            self._channels.serve()
        finally:
            self.close()

    def _beat(self, watch: socket.socket) -> None:
        with suppress(OSError):
            while self._unanswered < SILENT_BEATS:
                self._unanswered += 1
                watch.sendall(ALIVE)
                time.sleep(BEAT_SECONDS)
        self.close()

    def _listen(self, watch: socket.socket) -> None:
        with watch, suppress(OSError):
            while news := watch.recv(1):
                if news != ALIVE:
                    in_background(self._on_news, news)
            hang_up(watch)
        self._on_news(LOST)
