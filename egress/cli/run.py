"""`egress run`"""

import gc
from pathlib import Path
from typing import Any

import click

from egress.cli import flags

LIMITS = ("cpus", "memory", "pids", "disk", "timeout")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--name",
    metavar="NAME",
    shell_complete=flags.complete_sandbox,
    help="Keep its files and settings under this name, or start that sandbox again.",
)
@click.option("-d", "--detach", is_flag=True, help="Run in the background.")
@flags.policy
@flags.allow
@flags.credentials
@click.option("--image", metavar="IMAGE", help="[default: ours, with sh, curl, git, Python, pip]")
@click.option("--user", metavar="USER[:GROUP]", help="Who to run as; `root` lets apt install.")
@click.option(
    "--workspace", type=click.Path(), metavar="DIR", help="Work in a copy of this folder."
)
@click.option(
    "--mount",
    "mounts",
    multiple=True,
    metavar="SOURCE:TARGET[:rw]",
    help="Show a file or folder, read-only unless :rw.",
)
@flags.env
@click.option(
    "--host-port",
    "host_ports",
    multiple=True,
    metavar="PORT",
    help="Offer localhost:PORT as host.docker.internal:PORT.",
)
@click.option(
    "-p",
    "--publish",
    multiple=True,
    metavar="[HOST_PORT:]PORT",
    help="Show the workload's port at this machine's localhost.",
)
@click.option("--cpus", metavar="N", help="[default: 2]")
@click.option("--memory", metavar="SIZE", help="[default: 4GB]")
@click.option("--pids", metavar="N", help="Processes and threads.  [default: 1024]")
@click.option("--disk", metavar="SIZE", help="How much it may write.  [default: 20GB]")
@click.option("--timeout", metavar="TIME", help="[default: 8h]")
@flags.tty
@flags.interactive
@click.option("--ask", is_flag=True, help="Ask before refusing a host. Ctrl-] answers.")
@click.option(
    "--ask-timeout", default="60s", show_default=True, metavar="TIME", help="Then refuse."
)
@flags.fail_on
@flags.summary
@flags.run_dir
@flags.uplink
@click.argument("words", nargs=-1, metavar="[--] COMMAND...")
def command(
    name: str | None,
    detach: bool,
    policy: tuple[Path, ...],
    env: tuple[str, ...],
    tty: bool | None,
    ask: bool,
    ask_timeout: str,
    fail_on: str | None,
    summary: Path | None,
    run_dir: Path | None,
    uplink: str | None,
    words: tuple[str, ...],
    **settings: Any,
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
    # Here, so that `egress --help` does not load the engine's client. Imports make many objects
    # and no garbage, and collecting among them would slow both the start and the exit.
    gc.disable()
    from egress.sandbox.commands import variables
    from egress.sandbox.named import Choices
    from egress.sandbox.named_plan import plan_named, policy_of
    from egress.sandbox.resources import RunPlan
    from egress.terminal.run import run_in_terminal
    from egress.terminal.tty import has_terminal

    gc.freeze()
    gc.enable()
    if detach and fail_on:
        raise click.UsageError("--fail-on sets the exit status, for which --detach does not wait.")
    limits = {key: value for key in LIMITS if (value := settings.pop(key)) is not None}
    choices = Choices(
        policy=tuple(map(str, policy)), env=variables(env), limits=limits, uplink=uplink, **settings
    )
    fields: dict[str, Any] = {
        "run_dir": run_dir,
        "command": list(words),
        "detached": detach,
        "terminal": has_terminal() if tty is None else tty,
        "ask_seconds": flags.seconds("--ask-timeout", ask_timeout) if ask else None,
    }
    if name is None:
        plan = RunPlan(policy=policy_of(choices), uplink=uplink, **fields)
    else:
        plan = plan_named(name, choices, **fields)
    raise SystemExit(run_in_terminal(plan, fail_on=fail_on, summary=summary))
