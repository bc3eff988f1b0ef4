"""`egress approve`"""

import click

from egress.audit.folder import find_run
from egress.cli import flags
from egress.gateway.control import send_grant
from egress.gateway.messages import Grant
from egress.launch.whereabouts import user_name
from egress.notices import say
from egress.policy.units import format_duration, parse_duration
from egress.policyfile.load import preset_names


@click.command()
@flags.live_run
@click.argument("rule")
@click.option(
    "--for",
    "seconds",
    type=parse_duration,
    metavar="DURATION",
    help="How long it holds. [default: the rest of the run]",
)
@click.option("--once", is_flag=True, help="Allow only the next request that the rule covers.")
def command(run: str, rule: str, seconds: float | None, once: bool) -> None:
    """Allow a host or a URL in a live run.

    The grant is recorded with your name. It never overrides a deny rule, a budget or a finding.

    \b
    Example:
      egress approve RUN docs.example.com --for 10m
    """
    if rule in preset_names():
        raise click.UsageError(f"{rule} is a preset. A live run takes one host or URL at a time.")
    note = send_grant(find_run(run).path, Grant("approve", rule, user_name(), seconds, once))
    span = "the rest of the run" if seconds is None else format_duration(seconds)
    span = "one request" if once else span
    say(f"added {rule} for {span}, but {note}" if note else f"approved {rule} for {span}")
