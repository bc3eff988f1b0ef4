"""`egress compose` as the person at the terminal sees it."""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

from egress.audit.folder import find_run
from egress.backends.docker.compose.program import Compose
from egress.backends.docker.compose.stack import Stack
from egress.errors import EgressError
from egress.notices import say
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Run
from egress.terminal.background import ENDING_SIGNALS, fork_to_background
from egress.terminal.console import exiting_on_signals
from egress.terminal.feed import Watch, print_summary
from egress.terminal.run import check_summary, conclude


def up(
    plan: RunPlan, compose: Compose, *, detach: bool, fail_on: str | None, summary: Path | None
) -> int:
    """Stays with the project until its services have stopped. Gives the status to exit with."""
    check_summary(summary)
    leave = fork_to_background() if detach else None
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
                    leave(None)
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
