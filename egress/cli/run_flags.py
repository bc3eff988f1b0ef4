"""The flags with which `run` and `agent` describe a sandbox and one start of it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from egress.cli import flags

if TYPE_CHECKING:
    from egress.sandbox.named import Choices

LIMITS = ("cpus", "memory", "pids", "disk", "timeout")

_OPTIONS = (
    click.option("-d", "--detach", is_flag=True, help="Run in the background."),
    flags.policy,
    flags.ceilings,
    flags.allow,
    flags.credentials,
    click.option(
        "--image", metavar="IMAGE", help="[default: ours, with sh, curl, git, Python, pip]"
    ),
    click.option("--user", metavar="USER[:GROUP]", help="Who to run as; `root` lets apt install."),
    click.option(
        "--workspace", type=click.Path(), metavar="DIR", help="Work in a copy of this folder."
    ),
    click.option(
        "--mount",
        "mounts",
        multiple=True,
        metavar="SOURCE:TARGET[:rw]",
        help="Show a file or folder, read-only unless :rw.",
    ),
    flags.env,
    click.option(
        "--host-port",
        "host_ports",
        multiple=True,
        metavar="PORT",
        help="Offer localhost:PORT as host.docker.internal:PORT.",
    ),
    click.option(
        "-p",
        "--publish",
        multiple=True,
        metavar="[HOST_PORT:]PORT",
        help="Show the workload's port at this machine's localhost.",
    ),
    click.option("--cpus", metavar="N", help="[default: 2]"),
    click.option("--memory", metavar="SIZE", help="[default: 4GB]"),
    click.option("--pids", metavar="N", help="Processes and threads.  [default: 1024]"),
    click.option("--disk", metavar="SIZE", help="How much it may write.  [default: 20GB]"),
    click.option("--timeout", metavar="TIME", help="[default: 8h]"),
    flags.tty,
    flags.interactive,
    click.option("--ask", is_flag=True, help="Ask before refusing a host. Ctrl-] answers."),
    flags.ask_timeout,
    flags.fail_on,
    flags.summary,
    flags.run_dir,
    flags.uplink,
    flags.backend,
    flags.namespace,
    flags.runtime,
)


def options[Command: Callable[..., object]](command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read(
    *,
    detach: bool,
    policy: tuple[Path, ...],
    env: tuple[str, ...],
    tty: bool | None,
    ask: bool,
    ask_timeout: str,
    fail_on: str | None,
    run_dir: Path | None,
    **settings: Any,
) -> "tuple[Choices, dict[str, Any]]":
    """What a named sandbox remembers, and the plan's fields that are for this start alone."""
    from egress.sandbox.commands import variables
    from egress.sandbox.named import Choices
    from egress.terminal.tty import has_terminal

    if detach and fail_on:
        raise click.UsageError("--fail-on sets the exit status, for which --detach does not wait.")
    limits = {key: value for key in LIMITS if (value := settings.pop(key)) is not None}
    choices = Choices(policy=tuple(map(str, policy)), env=variables(env), limits=limits, **settings)
    return choices, {
        "run_dir": run_dir,
        "detached": detach,
        "terminal": has_terminal() if tty is None else tty,
        "ask_seconds": flags.seconds("--ask-timeout", ask_timeout) if ask else None,
        "answer_seconds": flags.seconds("--ask-timeout", ask_timeout),
    }
