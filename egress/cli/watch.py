"""`egress watch`"""

import os
import sys

import click

from egress.cli import flags
from egress.errors import EgressError
from egress.notices import say
from egress.review.text import safe
from egress.terminal.tty import has_terminal


@click.command()
@flags.run
def command(run: str | None) -> None:
    """Show a run live, and allow what it was refused.

    RUN is a run's id, its folder or a sandbox's name; the default is this folder's live run, or
    the only live one. Select a refusal, or wait for a question of --ask, then press o to allow it
    once, r for the run or g for good. Each grant is recorded with your name. The policy's file is
    never changed: g shows the line to add.

    \b
    Examples:
      egress watch
      egress watch 3f9a
    """
    if not has_terminal() or os.environ.get("TERM") == "dumb":
        raise EgressError(
            "watch needs a terminal that can draw. Without one, `egress log --follow` prints a "
            "run as it goes, and `egress approve` allows a host."
        )
    from egress.terminal.watch.watched import choose

    folder, sandbox = choose(run)

    from egress.terminal.watch.app import WatchApp

    app = WatchApp(folder, sandbox)
    app.run()
    for (before, after), lines in app.kept.items():
        say(safe(f"to keep what you allowed for good, {before}"))
        click.echo("\n".join(map(safe, lines)))
        if after:
            say(safe(after))
    if app.failure:
        raise app.failure
    sys.exit(app.return_code)
