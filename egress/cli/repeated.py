"""Refuses an option that takes one value and is given twice. click would keep only the last."""

from collections import Counter
from typing import Any

import click


def refuse_repeats(
    command: click.Command, name: str, args: list[str], parent: click.Context
) -> None:
    """Covers the command's subcommands too. Other mistakes are left for click to report."""
    settings: dict[str, Any] = {**command.context_settings, "resilient_parsing": True}
    ctx = command.context_class(command, parent, name, **settings)
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and _keeps_one(option):
            spelling = "/".join([max(option.opts, key=len), *option.secondary_opts[:1]])
            raise click.UsageError(f"{spelling} is given {times} times. Give it once.", ctx)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        refuse_repeats(inner, rest[0], rest[1:], ctx)


def _keeps_one(option: click.Option) -> bool:
    says_the_same = option.is_flag and not option.secondary_opts
    return not (option.multiple or option.count or says_the_same)
