import json
import sys
from pathlib import Path

import click
import msgspec

from egress.audit.folder import find_run
from egress.audit.keys import trusted_keys
from egress.audit.verify import verify
from egress.cli import flags
from egress.review.describe import containment
from egress.review.text import safe


@click.command()
@flags.run
@flags.key
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def command(run: str | None, keys: tuple[Path, ...], as_json: bool) -> None:
    """Check that a run's log and policy are whole and signed.

    RUN is a run's id, a prefix of it or its folder; the default is the latest. Exits 1 if the log
    was altered, was cut short or is signed with another key.

    \b
    Examples:
      egress verify
      egress verify ./evidence/run --key alice.pub
    """
    verdict = verify(find_run(run), trusted_keys(keys))
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(verdict)))
    else:
        click.echo(f"run {safe(verdict.run)}: {verdict}.")
        if verdict.ok:
            proves = "proves" if verdict.proves_containment else "does not prove"
            click.echo(f"Trusted key: {verdict.key}")
            click.echo(f"The log {proves} containment: {containment(verdict)}.")
    sys.exit(0 if verdict.ok else 1)
