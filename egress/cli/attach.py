"""`egress attach`"""

import click

from egress.cli import flags


@click.command()
@flags.sandbox
def command(name: str) -> None:
    """Join the command that a live sandbox was started with.

    NAME is a sandbox's name or a live run's id. Ctrl-P Ctrl-Q leaves it running. If the command
    ends, so does the sandbox, and this exits with its status.

    \b
    Example:
      egress attach shop
    """
    from egress.sandbox.run_client import RunClient
    from egress.terminal.remote import attach

    raise SystemExit(attach(RunClient.find(name)))
