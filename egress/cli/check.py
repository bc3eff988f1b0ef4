import json
import sys
from pathlib import Path

import click
import msgspec

from egress.authoring.check import check_lines, check_policy
from egress.cli import flags
from egress.errors import EgressError
from egress.launch.ceilings import under_ceilings
from egress.policy.model import Policy
from egress.policyfile.keys import policy_schema
from egress.policyfile.load import load_policy


@click.command()
@click.argument("policy", required=False, type=click.Path(path_type=Path))
@flags.ceilings
@click.option("--strict", is_flag=True, help="Exit 1 if there is a warning.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of policies, for editors.")
def command(
    policy: Path | None, ceilings: tuple[str, ...], strict: bool, as_json: bool, schema: bool
) -> None:
    """Validate a policy, sum it up and warn of risky rules.

    Credentials need not be present, and no command of the policy is run. Exits 2 if the policy is
    not valid, and 1 if a line of it goes past a ceiling.

    \b
    Examples:
      egress check egress.yaml
      egress check egress.yaml --strict --json
      egress check --schema > egress.schema.json
    """
    if schema:
        click.echo(json.dumps(policy_schema(), indent=1))
        return
    if policy is None:
        raise click.UsageError("Name the policy to check, as in `egress check egress.yaml`.")
    try:
        checked = check_policy(load_policy(policy), under_ceilings(Policy(), ceilings).ceilings)
    except EgressError as error:
        if as_json:
            click.echo(json.dumps({"valid": False, "error": str(error)}))
        raise
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(checked)))
    else:
        click.echo("\n".join(check_lines(str(policy), checked)))
    sys.exit(1 if checked.past_ceiling or (strict and checked.warnings) else 0)
