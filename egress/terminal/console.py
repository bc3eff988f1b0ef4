"""Joins a workload to our own standard streams and signals, as `docker run -i` does."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from types import FrameType

from egress.notices import say
from egress.sandbox.commands import GRACE_SECONDS, KILLED
from egress.sandbox.linux_numbers import linux_signal
from egress.sandbox.live_run import LiveRun
from egress.sandbox.main_command import MainCommand
from egress.sandbox.run import CannotRun, Ending
from egress.sandbox.workload import Workload
from egress.terminal import tty
from egress.terminal.background import ENDING_SIGNALS
from egress.terminal.prompt import Prompt
from egress.terminal.suspension import tell_of_suspension
from egress.threads import in_background

PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
KEPT_OUTPUT = 2**16


class Interrupted(KeyboardInterrupt):
    """A signal came before the workload had started. No handler of errors may swallow it."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name} before the workload began")
        self.status = 128 + number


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


def run_attached(run: LiveRun[Workload], prompt: Prompt | None) -> Ending:
    """Starts the workload, stays with it until it ends, and closes the run."""
    terminal = run.resources.plan.terminal

    def stay(main: MainCommand) -> None:
        with tty.raw(terminal):
            _start(run, main)
            if terminal:
                _follow_size(main, prompt)
            in_background(_pass_input, main, prompt)
            with closing(prompt) if prompt else nullcontext():
                _pass_output(main, run, prompt)

    return _to_its_end(run, stay)


def run_detached(run: LiveRun[Workload], leave: Callable[[], None]) -> Ending:
    """Calls `leave` once the workload has started. The end of its output is kept in a file."""

    def stay(main: MainCommand) -> None:
        _start(run, main)
        if run.resources.plan.terminal:
            tty.pass_size(main.resize)
        leave()
        kept = bytearray()
        for _, piece in main:
            kept += piece
            del kept[:-KEPT_OUTPUT]
        with suppress(OSError):
            run.resources.prepared.folder.output.write_bytes(kept)

    return _to_its_end(run, stay)


def _to_its_end(run: LiveRun[Workload], stay: Callable[[MainCommand], None]) -> Ending:
    assert run.main
    workload, message = run.resources, None
    with run.closed_on_error():
        try:
            stay(run.main)
            status = run.main.wait()
            if status == KILLED and workload.ran_out_of_memory():
                say("the workload ran out of memory (see --memory)")
        except CannotRun as error:
            status, message = error.status, str(error)
    return run.close(status, message)


def _start(run: LiveRun[Workload], main: MainCommand) -> None:
    signals = _note_signals()
    if tell := run.resources.on_suspension:
        tell_of_suspension(tell)
    run.start()
    in_background(_pass_signals, signals, main, run.resources)


def _note_signals() -> int:
    """A handler may interrupt a call to the engine, so it only writes to a pipe. Gives its end."""
    noted, note = os.pipe()
    _handle(ENDING_SIGNALS + PASSED_SIGNALS, lambda number, _: os.write(note, bytes([number])))
    return noted


def _pass_signals(noted: int, main: MainCommand, workload: Workload) -> None:
    """A second Ctrl-C, or ten seconds after a request to end, kills."""
    interrupted = False
    while True:
        (number,) = os.read(noted, 1)
        if number == signal.SIGINT and interrupted:
            workload.kill()
        else:
            main.signal(linux_signal(number))
        interrupted |= number == signal.SIGINT
        if number in (signal.SIGTERM, signal.SIGHUP):
            _kill_after_grace(workload)


def _kill_after_grace(workload: Workload) -> None:
    timer = threading.Timer(GRACE_SECONDS, workload.kill)
    timer.daemon = True
    timer.start()


def _handle(
    numbers: tuple[signal.Signals, ...], handler: Callable[[int, FrameType | None], object]
) -> None:
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handler)


def _follow_size(main: MainCommand, prompt: Prompt | None) -> None:
    tty.pass_size(main.resize)
    signal.signal(signal.SIGWINCH, lambda *_: in_background(tty.pass_size, main.resize))
    if prompt:
        prompt.redraw = lambda: in_background(tty.redraw, main.resize)


def _pass_input(main: MainCommand, prompt: Prompt | None) -> None:
    typed = os.isatty(0)
    if prompt and not typed:
        in_background(prompt.listen)
    with suppress(OSError):
        for data in tty.input_pieces():
            main.write(prompt.filter_keys(data) if prompt and typed else data)
    main.end_input()
    if prompt and typed:
        prompt.listen()


def _pass_output(main: MainCommand, run: LiveRun[Workload], prompt: Prompt | None) -> None:
    closed = set()
    for descriptor, piece in tty.left_plain(main) if run.resources.plan.terminal else main:
        if descriptor in closed:
            continue
        try:
            with prompt.showing(piece) if prompt and os.isatty(descriptor) else nullcontext():
                tty.write_all(descriptor, piece)
        except BrokenPipeError:
            # The reader has left, as `head` does.
            closed.add(descriptor)
            main.signal(signal.SIGPIPE)
            _kill_after_grace(run.resources)
        except OSError as error:
            closed.add(descriptor)
            run.halt("failed", f"cannot write the workload's output: {error.strerror}")
