import os
import shlex
from pathlib import Path

import click

from egress.authoring.init import starter_policy
from egress.errors import EgressError
from egress.notices import say
from egress.review.output import output as written_to
from egress.review.text import safe


@click.command()
@click.argument(
    "folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Where to write it, or - to print it. Default: egress.yaml in the project.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(folder: Path, output: Path | None, force: bool) -> None:
    """Write a first policy from a project's lock files and git remote.

    FOLDER is the project; the default is the current one.

    \b
    Examples:
      egress init
      egress init ../shop -o policies/shop.yaml
    """
    output = output or folder / "egress.yaml"
    printed = str(output) == "-"
    if not (printed or force) and os.path.lexists(output):
        raise EgressError(f"{output} exists. Choose another file with -o, or add --force.")
    text = starter_policy(
        folder, beside=output.parent, tell=lambda note: say(f"note: {safe(note)}")
    )
    with written_to(output, ()) as file:
        file.write(text)
    if printed:
        return
    name = shlex.quote(str(output))
    click.echo(f"Wrote {output}. Edit it, then:", err=True)
    click.echo(f"  egress check {name}\n  egress run --policy {name} -- COMMAND", err=True)
