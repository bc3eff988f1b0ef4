"""`egress publish`"""

import click

from egress.cli import flags
from egress.errors import EgressError


@click.command()
@flags.sandbox
@click.argument("ports", nargs=-1, required=True, metavar="[HOST_PORT:]PORT...")
def command(name: str, ports: tuple[str, ...]) -> None:
    """Open a live sandbox's port on this machine's loopback.

    NAME is a sandbox's name or a live run's id. The port stays open until the run ends, and the
    log says who published it. A page that is served there runs in your browser, outside the
    gateway.

    \b
    Examples:
      egress publish shop 3000
      egress publish shop 8080:5173
    """
    from egress.launch.whereabouts import user_name
    from egress.policyfile.values import published_port
    from egress.sandbox.run_client import RunClient

    wanted = []
    for text in ports:
        try:
            wanted.append(published_port(text))
        except ValueError as error:
            raise EgressError(f"cannot publish {text[:80]!a}: {error}.") from None
    client = RunClient.find(name)
    for port in wanted:
        client.publish(port.host_port, port.port, user_name())
        click.echo(port.url)
