"""`egress run`"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from egress.cli import flags, run_flags


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--name",
    metavar="NAME",
    shell_complete=flags.complete_sandbox,
    help="Keep its files and settings under this name, or start that sandbox again.",
)
@run_flags.options
@click.argument("words", nargs=-1, metavar="[--] COMMAND...")
def command(
    name: str | None,
    fail_on: str | None,
    summary: Path | None,
    words: tuple[str, ...],
    **options: Any,
) -> None:
    """Run a command in a sandbox whose only way out is the gateway.

    With no rule it is offline. It exits with the command's status, or with 123 (stopped by the
    policy, or --fail-on), 124 (time-out) or 125 (Egress itself failed).

    \b
    Examples:
      egress run --allow example.com -- curl https://example.com
      egress run --policy egress.yaml --workspace . -- ./agent
      egress run --policy ci.yaml --image node:22 --fail-on deny -- npm ci
      egress run --ask -- bash
      egress run --name shop --workspace . --detach
    """
    with _importing():  # Here, so that `egress --help` does not load all this.
        from egress import backends
        from egress.sandbox.named_plan import plan_named, policy_of
        from egress.sandbox.resources import RunPlan
        from egress.terminal.run import run_in_terminal

    choices, fields = run_flags.read(fail_on=fail_on, **options)
    fields["command"] = list(words)
    if name is None:
        plan = RunPlan(
            policy=policy_of(choices), ceilings=choices.ceilings, uplink=choices.uplink, **fields
        )
    else:
        plan = plan_named(name, choices, **fields)
    with _importing():
        backends.load(plan.policy)
    raise SystemExit(run_in_terminal(plan, fail_on=fail_on, summary=summary))


@contextmanager
def _importing() -> Iterator[None]:
    """Imports make many objects and no garbage. Collecting among them slows the start and exit."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
