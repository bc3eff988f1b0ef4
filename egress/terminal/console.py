"""Joins a workload to our own standard streams and signals, as `docker run -i` does."""

import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from types import FrameType

from egress.backends.docker.engine import Streams
from egress.backends.docker.gateway_containers import KILLED
from egress.backends.docker.limits import GRACE_SECONDS
from egress.backends.docker.single_container import SingleContainer
from egress.notices import say
from egress.sandbox.run import CannotRun, Ending, Run
from egress.terminal.prompt import Prompt, in_foreground

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
REDRAW_SECONDS = 0.1


class Interrupted(KeyboardInterrupt):
    """A signal came before the workload had started. No handler of errors may swallow it."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name} before the workload began")
        self.status = 128 + number


def has_terminal() -> bool:
    return all(map(os.isatty, (0, 1, 2))) and in_foreground(0)


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Until the workload has started, and its own handlers take the place of these."""

    def interrupt(number: int, _: FrameType | None) -> None:
        _handle(ENDING_SIGNALS, lambda *_: None)  # Cleaning up is not to be interrupted in turn.
        raise Interrupted(number)

    _handle(ENDING_SIGNALS, interrupt)
    try:
        yield
    except Interrupted as interruption:
        say(str(interruption))
        raise SystemExit(interruption.status) from None


def run_attached(run: Run[SingleContainer], prompt: Prompt | None) -> Ending:
    """Starts the workload, stays with it until it ends, and closes the run."""
    workload, terminal, message = run.resources, run.resources.plan.terminal, None
    with run.closed_on_error():
        try:
            streams = workload.engine.attach(workload.id, terminal=terminal)
            with closing(streams), _raw(terminal):
                signals = _note_signals()
                run.start()
                _in_background(_pass_signals, signals, workload)
                if terminal:
                    _follow_size(workload, prompt)
                _in_background(_pass_input, streams, prompt)
                with closing(prompt) if prompt else nullcontext():
                    _pass_output(streams, run, prompt)
            status = workload.wait()
            if status == KILLED and workload.ran_out_of_memory():
                say("the workload ran out of memory (see --memory)")
        except CannotRun as error:
            status, message = error.status, str(error)
    return run.close(status, message)


def _note_signals() -> int:
    """A handler may interrupt a call to the engine, so it only writes to a pipe. Gives its end."""
    noted, note = os.pipe()
    _handle(ENDING_SIGNALS + PASSED_SIGNALS, lambda number, _: os.write(note, bytes([number])))
    return noted


def _pass_signals(noted: int, workload: SingleContainer) -> None:
    """A second Ctrl-C, or ten seconds after a request to end, kills."""
    interrupted = False
    while True:
        (number,) = os.read(noted, 1)
        workload.signal(signal.SIGKILL if number == signal.SIGINT and interrupted else number)
        interrupted |= number == signal.SIGINT
        if number in (signal.SIGTERM, signal.SIGHUP):
            _kill_after_grace(workload)


def _kill_after_grace(workload: SingleContainer) -> None:
    timer = threading.Timer(GRACE_SECONDS, workload.kill)
    timer.daemon = True
    timer.start()


def _handle(
    numbers: tuple[signal.Signals, ...], handler: Callable[[int, FrameType | None], object]
) -> None:
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handler)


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


def _follow_size(workload: SingleContainer, prompt: Prompt | None) -> None:
    def resize(fewer_rows: int = 0) -> None:
        with suppress(OSError):
            columns, rows = os.get_terminal_size(1)
            workload.resize(columns, max(rows - fewer_rows, 0))

    def redraw() -> None:
        """A full-screen program draws everything anew only when its size has really changed."""
        resize(fewer_rows=1)
        time.sleep(REDRAW_SECONDS)
        resize()

    resize()
    signal.signal(signal.SIGWINCH, lambda *_: _in_background(resize))
    if prompt:
        prompt.redraw = lambda: _in_background(redraw)


def _pass_input(streams: Streams, prompt: Prompt | None) -> None:
    typed = os.isatty(0)
    if prompt and not typed:
        _in_background(prompt.listen)
    with suppress(OSError):
        while not typed or in_foreground(0):
            select.select([0], [], [])
            if not (data := os.read(0, 65536)):
                break
            streams.write(prompt.filter_keys(data) if prompt and typed else data)
    streams.end_input()
    if prompt and typed:
        prompt.listen()


def _pass_output(streams: Streams, run: Run[SingleContainer], prompt: Prompt | None) -> None:
    closed = set()
    for descriptor, piece in streams:
        if descriptor in closed:
            continue
        try:
            with prompt.showing(piece) if prompt and os.isatty(descriptor) else nullcontext():
                _write_all(descriptor, piece)
        except BrokenPipeError:
            # The reader has left, as `head` does.
            closed.add(descriptor)
            run.resources.signal(signal.SIGPIPE)
            _kill_after_grace(run.resources)
        except OSError as error:
            closed.add(descriptor)
            run.halt("failed", f"cannot write the workload's output: {error.strerror}")


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
