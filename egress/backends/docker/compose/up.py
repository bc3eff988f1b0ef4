"""Staying with a project from `up` until its services have stopped."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from egress.backends.docker.compose.stack import Stack
from egress.backends.docker.console import ENDING_SIGNALS
from egress.backends.docker.run import STATUS, Ending, Run
from egress.errors import EgressError


def attend(run: Run[Stack], on_up: Callable[[], None] | None) -> Ending:
    """With `on_up`, Compose returns once the services are up, and the run goes on without it."""

    stack = run.parts

    def pass_on(number: int, _: object) -> None:
        if stack.compose.poll() is None:
            with suppress(ProcessLookupError):
                # Compose stops the services in order on these two alone.
                os.killpg(stack.compose.pid, number if number == signal.SIGINT else signal.SIGTERM)
        else:
            threading.Thread(target=stack.kill, daemon=True).start()

    try:
        run.start()
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, pass_on)
        status = stack.compose.wait()
        if on_up and status == 0:
            on_up()
            stack.containers.await_end()
    except BaseException as error:
        with suppress(EgressError):
            run.abort(error)
        raise
    return run.close(status if status >= 0 else 128 - status)


def in_background() -> Callable[[], None]:
    """Forks, so call it before any thread starts. Only the child returns.

    The parent exits when the child calls what this gives, or else with the child's status.
    """
    told, tell = os.pipe()
    if child := os.fork():
        os.close(tell)
        for number in ENDING_SIGNALS:
            signal.signal(number, lambda number, _: os.kill(child, number))
        if os.read(told, 1):
            raise SystemExit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        raise SystemExit(status if status >= 0 else STATUS["failed"])
    os.close(told)

    def detach() -> None:
        sys.stderr.flush()
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        with suppress(BrokenPipeError):
            os.write(tell, b"!")

    return detach
