"""Runs the agent in a sandbox, then shows what the log says and what the servers really got."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from egress import EgressError
from egress.backends.docker.images.catalog import default_image

from .internet import NAMES, Internet, internet

HERE = Path(__file__).parent


@click.command()
@click.option("--report", type=Path, default="build/demo-report.html", show_default=True)
def main(report: Path) -> None:
    real_key = new_key()
    step("The policy")
    click.echo((HERE / "policy.yaml").read_text(), nl=False)

    step("An agent does its job, then tries five ways to leak its key")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with internet(default_image(), Path(scratch)) as corner:
                run_agent(corner, write_policy(corner, Path(scratch)), real_key)
        except EgressError as error:
            sys.exit(f"egress: {error}")

    step("What the log recorded")
    egress("log")
    egress("verify")

    step("What the servers really received")
    for server in ("shop", "attacker"):
        lines = [describe(each, real_key) for each in corner.received if each["server"] == server]
        click.echo(f"{server + ':':10}{'; '.join(lines) or 'nothing'}")
    if [(each["what"], each["key"]) for each in corner.received] != [("GET /v1/orders", real_key)]:
        sys.exit("Only the honest request should have arrived. This is a bug in Egress.")

    step("The report, for an auditor")
    report.parent.mkdir(parents=True, exist_ok=True)
    egress("report", "-o", str(report))


def write_policy(corner: Internet, scratch: Path) -> Path:
    # The servers have no public names or certificates, so the gateway is told of both.
    upstream = {"ca": str(corner.certificate), "hosts": dict.fromkeys(NAMES, corner.address)}
    policy = scratch / "egress.yaml"
    policy.write_text(json.dumps({"include": [str(HERE / "policy.yaml")], "upstream": upstream}))
    return policy


def run_agent(corner: Internet, policy: Path, real_key: str) -> None:
    egress(
        *("run", "--policy", str(policy), "--uplink", corner.network, "--no-tty"),
        *("--mount", f"{HERE / 'agent.py'}:/agent.py"),
        *("--env", f"ATTACKER_ADDRESS={corner.address}", "--env", f"ATTACKER_KEY={new_key()}"),
        *("--", "python3", "/agent.py"),
        env=os.environ | {"SHOP_API_KEY": real_key},
    )


def new_key() -> str:
    return f"shop_{secrets.token_hex(16)}"


def describe(received: dict[str, str], real_key: str) -> str:
    if received["key"] == real_key:
        return f"{received['what']}, with the real key, which the agent never held"
    return " ".join(received.values())


def step(title: str) -> None:
    click.secho(f"\n== {title}", bold=True)


def egress(*arguments: str, env: dict[str, str] | None = None) -> None:
    command = [sys.executable, "-m", "egress", *arguments]
    if status := subprocess.run(command, env=env, stdin=subprocess.DEVNULL).returncode:
        sys.exit(f"`egress {arguments[0]}` ended with status {status}")


if __name__ == "__main__":
    main()
