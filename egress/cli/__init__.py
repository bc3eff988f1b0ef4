"""The `egress` command. Each subcommand is the `command` of the module with its name."""

import importlib
import sys
from collections import Counter
from typing import Any

import click

from egress.cli.streams import discard_output, secure_streams
from egress.errors import STATUS, EgressError
from egress.notices import say
from egress.version import __version__

SECTIONS = {
    "Run": ("agent", "run", "compose", "proxy", "addon"),
    "Steer a run, and take its work": ("watch", "approve", "revoke", "diff", "apply"),
    "Use a sandbox that lasts": ("ps", "exec", "attach", "sync", "publish", "stop", "rm"),
    "Write a policy": ("init", "check", "explain", "presets", "learn", "replay"),
    "Audit": ("runs", "log", "show", "verify", "key", "report", "recall", "export"),
    "Look after this machine": ("setup", "doctor", "clean"),
}
BAD_INPUT = 2
_PASS_ON_A_STATUS = ("agent", "run", "compose", "exec", "attach")


class _Commands(click.Group):
    """Imports a command only when it is used, which keeps every start quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"egress.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl([(n, c.get_short_help_str(68)) for n, c in commands if c])

    def main(self, *args: Any, **options: Any) -> Any:
        secure_streams()
        return super().main(*args, **options)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            ctx.invoked_subcommand = name
            _refuse_repeats(command, name, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> object:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except click.UsageError as error:
            error.show()
            ctx.exit(_failure_status(ctx))
        except (EgressError, OSError) as error:
            discard_output()
            say(_explained(error))
            ctx.exit(_failure_status(ctx))


def _refuse_repeats(
    command: click.Command, name: str, args: list[str], parent: click.Context
) -> None:
    """Of an option that takes one value, also in a subcommand: click would keep only the last."""
    settings: dict[str, Any] = {**command.context_settings, "resilient_parsing": True}
    ctx = command.context_class(command, parent, name, **settings)
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and _keeps_one(option):
            spelling = "/".join([max(option.opts, key=len), *option.secondary_opts[:1]])
            raise click.UsageError(f"{spelling} is given {times} times. Give it once.", ctx)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        _refuse_repeats(inner, rest[0], rest[1:], ctx)


def _keeps_one(option: click.Option) -> bool:
    says_the_same = option.is_flag and not option.secondary_opts
    return not (option.multiple or option.count or says_the_same)


def _explained(error: EgressError | OSError) -> str:
    if isinstance(error, EgressError) or not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


def _failure_status(ctx: click.Context) -> int:
    # For `run`, a 2 could be taken for the workload's own status.
    return STATUS["failed"] if ctx.invoked_subcommand in _PASS_ON_A_STATUS else BAD_INPUT


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="egress")
def main() -> None:
    """Give an AI agent or a build limited internet access, and prove afterwards what it did.

    \b
    Examples:
      egress agent claude
      egress run --allow example.com -- curl https://example.com
      egress run --policy egress.yaml --workspace . -- ./agent
      egress report -o report.html
    """
