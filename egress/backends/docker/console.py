"""Joins a workload to our own standard streams and signals, as `docker run -i` does."""

import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import FrameType
from typing import Protocol

from egress.backends.docker.gateway_containers import KILLED
from egress.backends.docker.limits import GRACE_SECONDS
from egress.backends.docker.run import Ending, Run
from egress.backends.docker.single_container import SingleContainer
from egress.backends.docker.streams import Streams
from egress.backends.docker.workload import CannotRun, Workload
from egress.errors import EgressError

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
REDRAW_SECONDS = 0.1


class Overlay(Protocol):
    """Something of ours that shares the terminal with the workload."""

    redraw: Callable[[], None]
    """Set by the console. It has the workload draw its screen anew."""

    def filter_keys(self, keys: bytes) -> bytes:
        """Gives those that are the workload's."""

    def showing(self, output: bytes) -> AbstractContextManager[None]:
        """Around writing the workload's output to the terminal."""

    def listen(self) -> None:
        """Reads the keys itself from now on, as none is the workload's."""

    def close(self) -> None: ...


class Interrupted(KeyboardInterrupt):
    """A signal came before the workload had started. No handler of errors may swallow it."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name} before the workload began")
        self.status = 128 + number


def has_terminal() -> bool:
    return all(map(os.isatty, (0, 1, 2))) and _in_foreground()


def interrupt_on_signals() -> None:
    def interrupt(number: int, _: FrameType | None) -> None:
        _handle(ENDING_SIGNALS, lambda *_: None)  # Cleaning up is not to be interrupted in turn.
        raise Interrupted(number)

    _handle(ENDING_SIGNALS, interrupt)


def attend(
    run: Run[SingleContainer],
    *,
    terminal: bool,
    notify: Callable[[str], None],
    overlay: Overlay | None = None,
) -> Ending:
    """Starts the workload, stays with it until it ends, and closes the run."""
    workload = run.parts.workload
    try:
        streams = Streams.of(run.parts.engine, workload.id, terminal=terminal)
        try:
            with _raw(terminal):
                signals = _Signals(run)
                run.start()
                signals.deliver()
                if terminal:
                    _follow_size(run, overlay)
                _in_background(_pass_input, streams, overlay)
                try:
                    _pass_output(streams, run, overlay)
                finally:
                    if overlay:
                        overlay.close()
        finally:
            streams.close()
        status = workload.wait()
        if status == KILLED and workload.ran_out_of_memory():
            notify("the workload ran out of memory (see --memory)")
    except CannotRun as error:
        return run.close(error.status, str(error))
    except BaseException as error:
        with suppress(EgressError):
            run.abort(error)
        raise
    return run.close(status)


class _Signals:
    """Passes them on. A second Ctrl-C, or ten seconds after a request to end, kills."""

    def __init__(self, run: Run[SingleContainer]) -> None:
        self._workload = run.parts.workload
        self._interrupted = False
        self._arrivals, self._arrived = os.pipe()
        # A handler may interrupt a call to the engine, so it only leaves a note.
        _handle(ENDING_SIGNALS + PASSED_SIGNALS, lambda n, _: os.write(self._arrived, bytes([n])))

    def deliver(self) -> None:
        _in_background(self._deliver)

    def _deliver(self) -> None:
        while True:
            (number,) = os.read(self._arrivals, 1)
            again = number == signal.SIGINT and self._interrupted
            self._interrupted |= number == signal.SIGINT
            self._workload.signal(signal.SIGKILL if again else number)
            if number in (signal.SIGTERM, signal.SIGHUP):
                _kill_after_grace(self._workload)


def _kill_after_grace(workload: Workload) -> None:
    timer = threading.Timer(GRACE_SECONDS, workload.signal, [signal.SIGKILL])
    timer.daemon = True
    timer.start()


def _handle(
    numbers: tuple[signal.Signals, ...], handler: Callable[[int, FrameType | None], object]
) -> None:
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so reading it cannot suspend us.


@contextmanager
def _raw(terminal: bool) -> Iterator[None]:
    if not (terminal and os.isatty(0)):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _in_background(job: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, daemon=True).start()


def _follow_size(run: Run[SingleContainer], overlay: Overlay | None) -> None:
    def resize(fewer_rows: int = 0) -> None:
        with suppress(OSError):
            columns, rows = os.get_terminal_size(1)
            run.parts.workload.resize(columns, max(rows - fewer_rows, 0))

    def redraw() -> None:
        """A full-screen program draws everything anew only when its size has really changed."""
        resize(fewer_rows=1)
        time.sleep(REDRAW_SECONDS)
        resize()

    resize()
    signal.signal(signal.SIGWINCH, lambda *_: _in_background(resize))
    if overlay:
        overlay.redraw = lambda: _in_background(redraw)


def _pass_input(streams: Streams, overlay: Overlay | None) -> None:
    typed = os.isatty(0)
    if overlay and not typed:
        _in_background(overlay.listen)
    with suppress(OSError):
        while not typed or _in_foreground():
            select.select([0], [], [])
            if not (data := os.read(0, 65536)):
                break
            streams.write(overlay.filter_keys(data) if overlay and typed else data)
    streams.end_input()
    if overlay and typed:
        overlay.listen()


def _pass_output(streams: Streams, run: Run[SingleContainer], overlay: Overlay | None) -> None:
    closed = set()
    for descriptor, piece in streams:
        if descriptor in closed:
            continue
        try:
            with overlay.showing(piece) if overlay and os.isatty(descriptor) else nullcontext():
                _write_all(descriptor, piece)
        except BrokenPipeError:
            # The reader has left, as `head` does.
            closed.add(descriptor)
            run.parts.workload.signal(signal.SIGPIPE)
            _kill_after_grace(run.parts.workload)
        except OSError as error:
            closed.add(descriptor)
            run.halt("failed", f"cannot write the workload's output: {error.strerror}")


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
