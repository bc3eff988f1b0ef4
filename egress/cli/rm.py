"""`egress rm`"""

import click

from egress.cli import flags


@click.command()
@flags.sandboxes
@click.option("-f", "--force", is_flag=True, help="Stop it if it is running, and do not ask.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def command(names: tuple[str, ...], force: bool, yes: bool) -> None:
    """Remove a named sandbox with its files. The logs of its runs stay.

    It asks first if its workspace has work that was not applied, and exits 1 if you say no.

    \b
    Example:
      egress rm shop
    """
    from egress.backends.docker.sandboxes import remove

    def confirm(name: str, work: str) -> None:
        try:
            question = f"{name} has work that was not applied: {work}. Remove it for good?"
            if click.confirm(question, err=True):
                return
        except click.Abort:
            click.echo(err=True)
        click.echo(f"Kept. See `egress diff {name}`, or use --yes to remove it.", err=True)
        raise SystemExit(1)

    def remove_one(name: str) -> None:
        remove(name, stop_first=force, confirm=None if force or yes else confirm)

    flags.for_each(names, remove_one)
