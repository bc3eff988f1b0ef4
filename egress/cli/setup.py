"""`egress setup`"""

import click


@click.command()
@click.option(
    "--base-image",
    metavar="IMAGE",
    help="Build on this from now on. It needs Python 3.12 or newer. `default` goes back.",
)
@click.option("--no-pull", is_flag=True, help="Ask no image registry: use Debian's packages.")
@click.option(
    "--push", "registry", metavar="REGISTRY", help="Also push both, for a cluster to pull."
)
def command(base_image: str | None, no_pull: bool, registry: str | None) -> None:
    """Build the gateway's image and the default workload image.

    The first run does this by itself. It prints the two names, the gateway's first.

    \b
    Examples:
      egress setup
      egress setup --base-image registry.example.com/python:3.13-slim
      egress setup --push registry.example.com/team
    """
    from egress.backends.docker.images.catalog import set_up
    from egress.backends.docker.images.push import push
    from egress.backends.image_names import REGISTRY_VARIABLE, parse_registry
    from egress.notices import say

    if registry is not None:
        registry = parse_registry(registry, "--push")
    names = set_up(base_image, pull=not no_pull)
    if registry:
        names = push(names, registry)
        say(
            "`--backend kubernetes` now uses them. On another machine, with this version of "
            f"Egress, set {REGISTRY_VARIABLE}={registry}"
        )
    click.echo("\n".join(names))
