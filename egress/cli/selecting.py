"""What `diff`, `apply` and `sync` share: which paths."""

from collections.abc import Callable

import click


def paths[Command: Callable[..., object]](command: Command) -> Command:
    for option in (
        click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out these paths."),
        click.option("--only", multiple=True, metavar="GLOB", help="Take only these paths."),
    ):
        command = option(command)
    return command


def options[Command: Callable[..., object]](command: Command) -> Command:
    """They give the fields of a `Selection`."""
    flag = click.option(
        "--no-ignored",
        "ignored",
        is_flag=True,
        callback=lambda _context, _option, given: not given,
        help="Leave out what git ignores.",
    )
    return paths(flag(command))
