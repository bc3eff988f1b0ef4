"""`egress compose`"""

from pathlib import Path

import click

from egress.cli import flags

_files = click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A Compose file.  [default: Compose's own]",
)
_name = click.option(
    "-p", "--project-name", "name", metavar="NAME", help="[default: Compose's own]"
)


@click.group()
def command() -> None:
    """Put a Compose project's services behind the gateway.

    For ps, logs, exec, stop and down, `docker compose` itself works as ever.

    \b
    Examples:
      egress compose up --policy egress.yaml -d
      egress compose down
    """


@command.command()
@_files
@_name
@flags.policy
@flags.ceilings
@flags.allow
@flags.credentials
@click.option("-d", "--detach", is_flag=True, help="Return once the services have started.")
@click.option("--exit-code-from", metavar="SERVICE", help="End with this service, and its status.")
@click.option("--timeout", metavar="TIME", help="How long the run may last.  [default: 8h]")
@flags.fail_on
@flags.summary
@flags.run_dir
@flags.uplink
@click.argument("services", nargs=-1, metavar="[SERVICE]...")
def up(
    files: tuple[Path, ...],
    name: str | None,
    policy: tuple[Path, ...],
    ceilings: tuple[str, ...],
    allow: tuple[str, ...],
    credentials: tuple[str, ...],
    detach: bool,
    exit_code_from: str | None,
    timeout: str | None,
    fail_on: str | None,
    summary: Path | None,
    run_dir: Path | None,
    uplink: str | None,
    services: tuple[str, ...],
) -> None:
    """Start the services, with the gateway as their only way out.

    The log is sealed once they have all stopped. It exits with Compose's status, or with 123
    (stopped by the policy, or --fail-on), 124 (time-out) or 125 (Egress itself failed).

    \b
    Examples:
      egress compose up --allow example.com
      egress compose up --policy egress.yaml -d
      egress compose up --policy ci.yaml --exit-code-from tests --fail-on deny
    """
    # Here, so that `egress --help` does not load the engine's client.
    from egress.backends.docker.compose.program import Compose
    from egress.sandbox.resources import RunPlan
    from egress.sandbox.settings import policy_for
    from egress.terminal import compose as in_terminal

    if detach and (fail_on or exit_code_from):
        raise click.UsageError("--fail-on and --exit-code-from wait for the end: leave out -d.")
    words = ["up", "--force-recreate", "--no-build", *(["--detach"] if detach else [])]
    words += [f"--exit-code-from={exit_code_from}"] if exit_code_from else []
    limits = {"timeout": timeout} if timeout else {}
    plan = RunPlan(
        policy=policy_for(policy, allow=allow, credentials=credentials, limits=limits),
        ceilings=ceilings,
        run_dir=run_dir,
        uplink=uplink,
        command=[*words, *(["--", *services] if services else [])],
    )
    compose = Compose(files, name)
    raise SystemExit(in_terminal.up(plan, compose, detach=detach, fail_on=fail_on, summary=summary))


@command.command()
@_files
@_name
@click.option("-v", "--volumes", is_flag=True, help="Remove the project's volumes too.")
def down(files: tuple[Path, ...], name: str | None, volumes: bool) -> None:
    """Remove the services, wait for the log's seal, and sum the run up.

    \b
    Examples:
      egress compose down
      egress compose down -f agent.yaml --volumes
    """
    from egress.backends.docker.compose.program import Compose
    from egress.terminal import compose as in_terminal

    in_terminal.down(Compose(files, name), volumes=volumes)
