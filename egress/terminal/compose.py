"""`egress compose` as the person at the terminal sees it."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from egress.audit.folder import find_run
from egress.backends.docker.compose.program import Compose
from egress.backends.docker.compose.stack import Stack
from egress.errors import STATUS, EgressError
from egress.notices import say
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Run
from egress.terminal.console import ENDING_SIGNALS, exiting_on_signals
from egress.terminal.feed import Watch, print_summary
from egress.terminal.run import check_summary, conclude


def up(
    plan: RunPlan, compose: Compose, *, detach: bool, fail_on: str | None, summary: Path | None
) -> int:
    """Stays with the project until its services have stopped. Gives the status to exit with."""
    check_summary(summary)
    leave = _fork_to_background() if detach else None
    with exiting_on_signals():
        run = Run(stack := Stack(plan, compose))
        with Watch(stack.prepared.folder):
            with run.closed_on_error():
                run.start()
                _pass_signals_on(stack)
                status = stack.compose.wait()
                # Compose has returned once the services are up, and the run goes on without it.
                if leave and status == 0:
                    watch = f"egress log --follow {stack.prepared.run}"
                    say(f"up behind the gateway. To watch: {watch}")
                    leave()
                    stack.await_end()
            ending = run.close(status if status >= 0 else 128 - status)
    return conclude(run, ending, fail_on=fail_on, summary=summary)


def down(compose: Compose, *, volumes: bool) -> None:
    for run in compose.take_down(volumes=volumes):
        # The run may be another user's, or have been cleaned away.
        with suppress(EgressError):
            print_summary(find_run(run))


def _pass_signals_on(stack: Stack) -> None:
    def pass_on(number: int, _: object) -> None:
        if stack.compose.poll() is None:
            with suppress(ProcessLookupError):
                # Compose stops the services in order on these two alone.
                os.killpg(stack.compose.pid, number if number == signal.SIGINT else signal.SIGTERM)
        else:
            threading.Thread(target=stack.kill, daemon=True).start()

    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, pass_on)


def _fork_to_background() -> Callable[[], None]:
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
