import json
import sys
from pathlib import Path

import click
import msgspec

from egress.audit.folder import find_run
from egress.cli import flags
from egress.cli.integrity import exit_if_altered


@click.command()
@flags.run
@click.option(
    "--policy",
    "-p",
    "paths",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    multiple=True,
    help="The policy to try. Several are joined, as by include.",
)
@click.option("--check", is_flag=True, help="Exit 1 if any decision would change.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(run: str | None, paths: tuple[Path, ...], check: bool, as_json: bool) -> None:
    """Show which of a run's decisions another policy would change.

    RUN is a run's id, a prefix of it or its folder; the default is the latest. Nothing is sent.
    A log has no bodies, so a decision that hangs on one is "unknown".

    \b
    Examples:
      egress replay --policy tighter.yaml
      egress replay 3f9a --policy egress.yaml --check
    """
    from egress.authoring.replay import replay
    from egress.policyfile.load import load_policy

    folder = find_run(run)
    exit_if_altered(folder)
    result = replay(folder, load_policy(paths))
    click.echo(json.dumps(msgspec.to_builtins(result)) if as_json else "\n".join(result.lines()))
    sys.exit(1 if check and (result.now_allowed or result.now_refused) else 0)
