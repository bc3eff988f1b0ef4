"""The flags that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

from egress.cli import completion

policy = click.option(
    "--policy",
    multiple=True,
    type=click.Path(path_type=Path),
    help="The policy file. Several are joined, as by `include`.",
)
allow = click.option(
    "--allow",
    multiple=True,
    metavar="RULE",
    help="Allow a host, a URL or a preset.",
    shell_complete=completion.presets,
)
credentials = click.option(
    "--credential",
    "credentials",
    multiple=True,
    metavar="NAME",
    help="Turn on a preset's credential.",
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
uplink = click.option(
    "--uplink", metavar="NETWORK", help="The Docker network of the gateway's outer side."
)
key = click.option(
    "--key",
    "keys",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file of public keys to trust. Default: your own key.",
)

run = click.argument("run", required=False, shell_complete=completion.runs)
runs = click.argument("runs", nargs=-1, metavar="[RUN]...", shell_complete=completion.runs)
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
