"""`egress stop`"""

import click

from egress.cli import flags


@click.command()
@flags.sandboxes
@click.option(
    "-t",
    "--time",
    "--timeout",
    "grace",
    default="10s",
    show_default=True,
    metavar="TIME",
    help="How long after SIGTERM its processes are killed.",
)
def command(names: tuple[str, ...], grace: str) -> None:
    """End a live sandbox and seal its log. Its files stay.

    NAME is a sandbox's name or a live run's id. `egress run --name NAME` starts it again.

    \b
    Example:
      egress stop shop
    """
    from egress.backends.docker.sandboxes import stop

    seconds = int(grace) if grace.isdecimal() else flags.seconds("--time", grace)
    flags.for_each(names, lambda name: stop(name, seconds))
