import json
import os
import sys
from http import HTTPMethod
from pathlib import Path

import click
import msgspec

from egress.authoring.explain import explain, explanation_lines, is_websocket
from egress.cli import flags
from egress.errors import EgressError
from egress.launch.ceilings import under_ceilings
from egress.policy.body import MAX_CALL_BYTES
from egress.policyfile.load import load_policy
from egress.text_files import read_bytes


@click.command()
@click.argument("request", nargs=-1, required=True, metavar="[METHOD] URL")
@flags.policy
@flags.ceilings
@flags.allow
@flags.credentials
@click.option("--header", "-H", multiple=True, metavar="'NAME: VALUE'", help="A request header.")
@click.option("--body", is_flag=True, help="The request has a body, whatever is in it.")
@click.option(
    "--data",
    "-d",
    metavar="TEXT|@FILE",
    help="The body itself, or a WebSocket's message. @- reads standard input.",
)
@click.option("--address", metavar="IP", help="Take the host to resolve to this address.")
@click.option("--json", "as_json", is_flag=True, help="Print the decision as JSON.")
def command(
    request: tuple[str, ...],
    policy: tuple[Path, ...],
    ceilings: tuple[str, ...],
    allow: tuple[str, ...],
    credentials: tuple[str, ...],
    header: tuple[str, ...],
    body: bool,
    data: str | None,
    address: str | None,
    as_json: bool,
) -> None:
    """Show how a request would be decided, and by which rule.

    Nothing is looked up, sent or scanned for leaks. Exits 1 if the request would be refused.

    \b
    Examples:
      egress explain --policy egress.yaml https://docs.example.com/guide
      egress explain --allow github POST https://api.github.com/gists
      egress explain --policy egress.yaml tcp://db.example.com:5432 --address 10.20.0.5
      egress explain --allow openai https://api.openai.com/v1/responses -d '{"model": "gpt-5"}'
    """
    if body and any(each.startswith(("{", "[{", "@")) for each in request):
        raise click.UsageError("--body takes no value. Give the body with --data.")
    if request[2:] or (request[1:] and "/" in request[0]) or request[-1] in HTTPMethod:
        raise click.UsageError("Give one URL, with or without a method before it.")
    method, url = ("GET" if data is None or is_websocket(request[-1]) else "POST", *request)[-2:]
    loaded = under_ceilings(load_policy(policy, allow=allow, credentials=credentials), ceilings)
    result = explain(
        loaded, method, url, headers=header, has_body=body, body=_given(data), address=address
    )
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(result)))
    else:
        click.echo("\n".join(explanation_lines(result)))
    sys.exit(1 if result.reason else 0)


def _given(data: str | None) -> bytes | None:
    """As curl's --data-binary takes it."""
    if data is None or not data.startswith("@"):
        return None if data is None else os.fsencode(data)
    try:
        return read_bytes(Path("/dev/stdin" if data == "@-" else data[1:]), MAX_CALL_BYTES)
    except ValueError as error:
        raise EgressError(f"--data: cannot read {data[1:]}: {error}.") from None
