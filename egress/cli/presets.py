import json

import click
import msgspec

from egress.authoring.preset_list import describe_preset, preset_table
from egress.cli import flags
from egress.policyfile.load import preset_names


@click.command()
@click.argument("name", required=False, shell_complete=flags.complete_preset)
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def command(name: str | None, as_json: bool) -> None:
    """List the ready-made policies, or show one.

    Use a preset with `include: [NAME]` in a policy, or with `--allow NAME`. A credential that it
    offers stays off until the policy or `--credential` names it.

    \b
    Examples:
      egress presets
      egress presets github
      egress run --allow openai --credential OPENAI_API_KEY -- ./agent
    """
    presets = [describe_preset(each) for each in ([name] if name else preset_names())]
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(presets[0] if name else presets)))
    else:
        click.echo(presets[0].text.rstrip() if name else preset_table(presets))
