"""`egress revoke`"""

import click

from egress.audit.folder import find_run
from egress.cli import flags
from egress.gateway.control import send_grant
from egress.gateway.messages import Grant
from egress.launch.whereabouts import user_name
from egress.notices import say


@click.command()
@flags.live_run
@click.argument("rule")
def command(run: str, rule: str) -> None:
    """Take an allow rule out of a live run.

    The rule may be an approved one or the policy's own. Open connections that only it allowed
    are cut. The change is recorded with your name.

    \b
    Example:
      egress revoke RUN docs.example.com
    """
    note = send_grant(find_run(run).path, Grant("revoke", rule, user_name()))
    say(f"revoked {rule}" + (f", but {note}" if note else ""))
