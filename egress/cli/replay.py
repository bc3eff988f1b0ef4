import json
import sys
from pathlib import Path

import click
import msgspec

from egress.audit.collections import find_runs
from egress.audit.folder import find_run
from egress.audit.reader import start_record
from egress.cli import flags
from egress.cli.integrity import exit_if_altered
from egress.review.text import safe


@click.command()
@flags.runs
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
def command(runs: tuple[str, ...], paths: tuple[Path, ...], check: bool, as_json: bool) -> None:
    """Show which of a run's decisions another policy would change.

    RUN is a run's id, a prefix of it, its folder or a folder of runs; the default is the latest.
    Nothing is sent. A log has no bodies, so a decision that hangs on one is "unknown".

    \b
    Examples:
      egress replay --policy tighter.yaml
      egress replay 3f9a --policy egress.yaml --check
    """
    from egress.authoring.replay import replay
    from egress.policyfile.load import load_policy

    folders = find_runs(runs) or [find_run(None)]
    exit_if_altered(*folders)
    policy, changed = load_policy(paths), False
    for folder in folders:
        result = replay(folder, policy)
        changed |= bool(result.now_allowed or result.now_refused)
        run = {"run": start_record(folder.log).run} if folders[1:] else {}
        if as_json:
            click.echo(json.dumps(run | msgspec.to_builtins(result)))
        else:
            click.echo("\n".join([*(f"run {safe(id)}:" for id in run.values()), *result.lines()]))
    sys.exit(1 if check and changed else 0)
