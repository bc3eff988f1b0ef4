"""`egress doctor`"""

import json

import click

from egress.cli import flags


@click.command()
@flags.backend
@flags.namespace
@flags.runtime
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def command(backend: str | None, namespace: str | None, runtime: str | None, as_json: bool) -> None:
    """Check that this machine, or a cluster, can run a sandbox.

    Once the images exist it starts a real, offline one. If a check fails, it says how to fix that,
    and exits 1.

    \b
    Example:
      egress doctor
    """
    from egress.backends import examine
    from egress.policy.model import Policy
    from egress.sandbox.settings import with_flags

    policy = with_flags(
        Policy(task="doctor"), backend=backend, namespace=namespace, runtime=runtime
    )
    checks = []
    for check in examine(policy):
        checks.append(check)
        if not as_json:
            click.echo(f"{check.state:<8} {check.name}: {check.detail}")
    healthy = all(check.state != "failed" for check in checks)
    if as_json:
        click.echo(json.dumps({"ok": healthy, "checks": [check._asdict() for check in checks]}))
    raise SystemExit(0 if healthy else 1)
