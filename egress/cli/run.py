"""`egress run`"""

import gc
from pathlib import Path
from typing import Any

import click

from egress.cli import flags

LIMITS = ("cpus", "memory", "pids", "disk", "timeout")


@click.command(context_settings={"allow_interspersed_args": False})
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
@click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable.")
@click.option(
    "--host-port",
    "host_ports",
    multiple=True,
    metavar="PORT",
    help="Offer localhost:PORT as host.docker.internal:PORT.",
)
@click.option("--cpus", metavar="N", help="[default: 2]")
@click.option("--memory", metavar="SIZE", help="[default: 4GB]")
@click.option("--pids", metavar="N", help="Processes and threads.  [default: 1024]")
@click.option("--disk", metavar="SIZE", help="How much it may write.  [default: 20GB]")
@click.option("--timeout", metavar="TIME", help="[default: 8h]")
@click.option(
    "--tty/--no-tty", "-t/-T", default=None, help="A terminal.  [default: if we have one]"
)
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
    """
    # Here, so that `egress --help` does not load the engine's client. Imports make many objects
    # and no garbage, and collecting among them would slow both the start and the exit.
    gc.disable()
    from egress.sandbox.resources import RunPlan
    from egress.sandbox.settings import policy_for, variables
    from egress.terminal.console import has_terminal
    from egress.terminal.run import run_in_terminal

    gc.freeze()
    gc.enable()
    limits = {name: value for name in LIMITS if (value := settings.pop(name)) is not None}
    plan = RunPlan(
        policy=policy_for(policy, env=variables(env), limits=limits, **settings),
        run_dir=run_dir,
        uplink=uplink,
        command=list(words),
        terminal=has_terminal() if tty is None else tty,
        ask_seconds=flags.seconds("--ask-timeout", ask_timeout) if ask else None,
    )
    raise SystemExit(run_in_terminal(plan, fail_on=fail_on, summary=summary))
