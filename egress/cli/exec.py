"""`egress exec`"""

import click

from egress.cli import flags


class _FlagsBesideTheName(click.Command):
    """Flags may stand on either side of NAME. From the command's first word on, all is its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def unparsed(words: list[str]) -> list[str]:
            return self.make_parser(ctx).parse_args(list(words))[0].get("words") or []

        if not ctx.resilient_parsing and isinstance(rest := unparsed(args), tuple):
            name, *after = rest
            args = [*args[: -len(rest)], *after] if after else args[: -len(rest)]
            ctx.meta["name"] = name
        return super().parse_args(ctx, args)


@click.command(cls=_FlagsBesideTheName, context_settings={"allow_interspersed_args": False})
@click.option("-u", "--user", metavar="USER[:GROUP]", help="[default: the workload's]")
@click.option("-w", "--workdir", metavar="DIR", help="[default: the workload's]")
@flags.env
@flags.tty
@flags.interactive
@click.option("-d", "--detach", is_flag=True, help="Do not wait for it, and drop its output.")
@click.argument(
    "words", nargs=-1, metavar="NAME [--] COMMAND...", shell_complete=flags.complete_sandbox
)
@click.pass_context
def command(
    ctx: click.Context,
    user: str | None,
    workdir: str | None,
    env: tuple[str, ...],
    tty: bool | None,
    detach: bool,
    words: tuple[str, ...],
) -> None:
    """Run one more command in a live sandbox.

    NAME is a sandbox's name or a live run's id. The command is in the run's log before it starts.
    Its streams and its status are those of `egress exec`, which exits 125 if it fails itself.

    \b
    Examples:
      egress exec shop -- pytest -x
      egress exec --user root shop -- apt-get install -y jq
    """
    from egress.sandbox.commands import Command, variables
    from egress.sandbox.run_client import RunClient
    from egress.terminal.remote import execute
    from egress.terminal.tty import has_terminal

    if not words:
        raise click.UsageError("give a sandbox's name and a command, as in `exec shop -- ls`.")
    asked = Command(
        words=words,
        env=variables(env),
        folder=workdir,
        user=user,
        has_input=not detach,
        terminal=(has_terminal() and not detach) if tty is None else tty,
    )
    client = RunClient.find(ctx.meta["name"])
    if detach:
        client.start_in_background(asked)
    else:
        raise SystemExit(execute(client, asked))
