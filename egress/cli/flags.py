"""The flags that several commands share. Imports wait, as every command loads this."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from egress.errors import EgressError
from egress.notices import say


def complete_run(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """What a shell is offered: ids, the latest first. What begins no id may be a folder."""
    from egress.audit.folder import run_ids

    with suppress(OSError):
        if ids := [run for run in reversed(run_ids()) if run.startswith(typed)]:
            return [CompletionItem(run) for run in ids]
    return [CompletionItem(typed, type="dir")]


def complete_sandbox(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from egress.sandbox.named import NamedSandbox

    with suppress(OSError):
        return [each.name for each in NamedSandbox.all() if each.name.startswith(typed)]
    return []


def complete_preset(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from egress.policyfile.load import preset_names

    return [name for name in preset_names() if name.startswith(typed)]


policy = click.option(
    "--policy",
    multiple=True,
    type=click.Path(path_type=Path),
    help="The policy file. Several are joined, as by `include`.",
)
ceilings = click.option(
    "--ceiling",
    "ceilings",
    multiple=True,
    type=click.Path(),
    metavar="FILE",
    help="A policy that nothing may go past. All that are given apply.",
)
allow = click.option(
    "--allow",
    multiple=True,
    metavar="RULE",
    help="Allow a host, a URL or a preset.",
    shell_complete=complete_preset,
)
credentials = click.option(
    "--credential",
    "credentials",
    multiple=True,
    metavar="NAME",
    help="Turn on a preset's credential.",
)
ask_timeout = click.option(
    "--ask-timeout",
    default="60s",
    show_default=True,
    metavar="TIME",
    help="How long a question waits.",
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice(["deny", "leak"]),
    help="Exit 123 after any refusal or leak, or after a leak only.",
)
summary = click.option(
    "--summary", type=click.Path(path_type=Path), help="Write Markdown for a CI job."
)
run_dir = click.option("--run-dir", type=click.Path(path_type=Path), help="Where the log goes.")
backend = click.option(
    "--backend",
    type=click.Choice(["docker", "kubernetes"]),
    help="Where sandboxes run.  [default: EGRESS_BACKEND, or docker]",
)
namespace = click.option(
    "--namespace", metavar="NAME", help="On Kubernetes.  [default: the context's]"
)
runtime = click.option(
    "--runtime", metavar="NAME", help="Run under gVisor (runsc) or another runtime."
)
uplink = click.option(
    "--uplink", metavar="NETWORK", help="The Docker network of the gateway's outer side."
)
key = click.option(
    "--key",
    "keys",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file of public keys to trust. Default: your keyring and your own key.",
)

env = click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable.")
tty = click.option(
    "--tty/--no-tty", "-t/-T", default=None, help="A terminal.  [default: if we have one]"
)
# Input is always passed on. The flag is taken because `-it` is a habit.
interactive = click.option("-i", "--interactive", is_flag=True, hidden=True, expose_value=False)

sandbox = click.argument("name", shell_complete=complete_sandbox)
sandboxes = click.argument(
    "names", nargs=-1, required=True, metavar="NAME...", shell_complete=complete_sandbox
)
live_run = click.argument("run", shell_complete=complete_run)
run = click.argument("run", required=False, shell_complete=complete_run)
runs = click.argument("runs", nargs=-1, metavar="[RUN]...", shell_complete=complete_run)
every = click.option("--all", "every", is_flag=True, help="All your runs.")
task = click.option("--task", "tasks", multiple=True, metavar="NAME", help="All runs of this task.")
packages = click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="PACKAGE",
    help="Downloads of a name, maybe with a version or a range, or of a purl.",
)
since = click.option("--since", metavar="WHEN", help="All runs since a time ago (7d) or a date.")


def output[Command: Callable[..., object]](help: str) -> Callable[[Command], Command]:
    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option("--output", "-o", "path", type=kind, help=help)


def for_each(names: Iterable[str], action: Callable[[str], None]) -> None:
    """As with Docker, it prints each name that is done, and a failure does not spare the rest."""
    failed = False
    for name in dict.fromkeys(names):
        try:
            action(name)
        except EgressError as error:
            say(str(error))
            failed = True
        else:
            click.echo(name)
    if failed:
        raise SystemExit(2)


def seconds(flag: str, text: str) -> float:
    from egress.policy.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise EgressError(f"{flag}: {error}") from None
