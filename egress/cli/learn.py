import json
import os
from pathlib import Path

import click

from egress.audit.collections import find_one_run
from egress.audit.folder import find_own_run
from egress.cli import flags
from egress.cli.integrity import exit_if_altered
from egress.errors import EgressError


@click.command()
@flags.run
@flags.output("A new file to write. Default: standard output.")
@click.option("--json", "as_json", is_flag=True, help="Print the policy as JSON, without comments.")
def command(run: str | None, path: Path | None, as_json: bool) -> None:
    """Propose a tight policy that covers what a run did.

    RUN is a run's id, a prefix of it or its folder; the default is the current folder's latest.
    Attempts that had a finding or were refused are never granted: they are listed in comments.

    \b
    Example:
      egress run --allow '*' --workspace . -- ./build.sh
      egress learn -o egress.yaml
    """
    import yaml

    from egress.authoring.learn.policy import learn
    from egress.review.output import output

    if path and path.is_file():
        raise EgressError(f"{path} exists, and may hold work of yours. Name a new file.")
    folder = find_own_run(None) if run is None else find_one_run(run)
    exit_if_altered(folder)
    policy = learn(folder, _place(path))
    with output(path, [folder]) as file:
        file.write(json.dumps(yaml.safe_load(policy)) + "\n" if as_json else policy)
    if path and str(path) != "-":
        click.echo(f"Wrote {path}. Read it, then: egress run --policy {path} -- ...", err=True)


def _place(path: Path | None) -> Path | None:
    """The folder in which the policy will be kept. A pipe or a log says nothing of that."""
    if path and str(path) != "-" and not path.exists():
        return path.parent
    redirected = Path(os.path.realpath("/dev/stdout"))
    return redirected.parent if redirected.suffix in (".yaml", ".yml", ".json") else None
