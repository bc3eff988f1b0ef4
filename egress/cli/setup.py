"""`egress setup`"""

import click


@click.command()
@click.option(
    "--base-image",
    metavar="IMAGE",
    help="Build on this from now on. It needs Python 3.12 or newer. `default` goes back.",
)
@click.option("--no-pull", is_flag=True, help="Ask no image registry: use Debian's packages.")
def command(base_image: str | None, no_pull: bool) -> None:
    """Build the gateway's image and the default workload image.

    The first run does this by itself. It prints the two names, the gateway's first.

    \b
    Examples:
      egress setup
      egress setup --base-image registry.example.com/python:3.13-slim
    """
    from egress.backends.docker.images.catalog import set_up

    click.echo("\n".join(set_up(base_image, pull=not no_pull)))
