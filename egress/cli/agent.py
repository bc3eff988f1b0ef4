"""`egress agent`"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from egress.cli import flags, run_flags


def _complete_agent(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from egress.agents.file import shipped_names

    names = [CompletionItem(name) for name in shipped_names() if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "The agent's own arguments go after --."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


@click.command(cls=_Command)
@click.option(
    "--name",
    metavar="NAME",
    shell_complete=flags.complete_sandbox,
    help="The sandbox.  [default: from the agent and the folder]",
)
@click.option("--new", "fresh", is_flag=True, help="Begin a new conversation.")
@click.option("--update", is_flag=True, help="Install the agent's latest version first.")
@run_flags.options
@click.argument("which", metavar="NAME|FILE", shell_complete=_complete_agent)
@click.argument("arguments", nargs=-1, metavar="[-- ARGS...]")
def command(
    which: str,
    arguments: tuple[str, ...],
    name: str | None,
    fresh: bool,
    update: bool,
    fail_on: str | None,
    summary: Path | None,
    **options: Any,
) -> None:
    """Open a coding agent in a sandbox for the current folder.

    NAME is claude or codex, and a FILE describes any other. The agent works in a copy of the
    folder, with your own settings and a dummy of your key, or of its own sign-in if no key is set.
    With no policy it reaches only its model and the project's registries. The next time, it goes
    on where it was, with the same flags.

    \b
    Examples:
      egress agent claude
      egress agent codex --policy egress.yaml --publish 3000
      egress agent claude -- --model opus "Fix the failing test"
      egress agent ./my-agent.yaml
    """
    from egress.agents.sandbox import find_agent, project_folder
    from egress.agents.start import command_for
    from egress.sandbox.run_client import NotRunning, RunClient
    from egress.terminal.agent import already_running, join_agent, start_agent

    folder = project_folder(options["workspace"])
    options["workspace"] = str(folder)
    if options["detach"] and options["tty"] is None:
        options["tty"] = True  # For whoever attaches later.
    given, fields = run_flags.read(fail_on=fail_on, **options)
    agent, named = find_agent(which, folder, name)
    client = None
    with suppress(NotRunning):
        client = RunClient.find(named.name) if named.exists() else None
    if client and (update or fail_on or summary or fields["run_dir"]):
        raise already_running(named.name)
    if client:
        how = {"fresh": fresh, "detach": fields["detached"], "terminal": fields["terminal"]}
        raise SystemExit(join_agent(agent, client, given, arguments, **how))
    fields["command"] = command_for(agent, arguments, fresh=fresh)
    raise SystemExit(
        start_agent(agent, named, given, update=update, fail_on=fail_on, summary=summary, **fields)
    )
