"""`egress compose` as the person at the terminal sees it."""

from contextlib import suppress
from pathlib import Path

from egress.audit.folder import find_run
from egress.backends.docker.compose.down import take_down
from egress.backends.docker.compose.program import Compose
from egress.backends.docker.compose.stack import Stack
from egress.backends.docker.compose.up import attend, in_background
from egress.backends.docker.console import Interrupted, interrupt_on_signals
from egress.backends.docker.run import Run
from egress.backends.docker.startup import Plan
from egress.errors import EgressError
from egress.notices import say
from egress.terminal.feed import Watch, print_summary
from egress.terminal.run import check_summary, conclude


def up(
    plan: Plan, compose: Compose, *, detach: bool, fail_on: str | None, summary: Path | None
) -> int:
    """Gives the status to exit with."""
    check_summary(summary)
    leave = in_background() if detach else None

    def on_up() -> None:
        say(f"up behind the gateway. To watch: egress log --follow {stack.prepared.run}")
        if leave:
            leave()

    interrupt_on_signals()
    try:
        stack = Stack(plan, compose)
        run = Run(stack)
        with Watch(stack.prepared.folder):
            ending = attend(run, on_up if detach else None)
    except Interrupted as interruption:
        say(str(interruption))
        return interruption.status
    return conclude(run, ending, fail_on=fail_on, summary=summary)


def down(compose: Compose, *, volumes: bool) -> None:
    for run in take_down(compose, volumes=volumes):
        # The run may be another user's, or have been cleaned away.
        with suppress(EgressError):
            print_summary(find_run(run))
