import json
from pathlib import Path

import click

from egress.audit import keyring
from egress.audit.keys import PRIVATE_KEY_NAME, fingerprint, key_directory, public_pem, user_key
from egress.review.text import safe


@click.command()
@click.option(
    "--trust",
    "trusted",
    type=(str, click.Path(path_type=Path)),
    multiple=True,
    metavar="NAME FILE",
    help="Add a person's public key to your keyring.",
)
@click.option("--forget", multiple=True, metavar="NAME", help="Remove that person's keys.")
@click.option("--list", "lists", is_flag=True, help="List the keys that you trust.")
@click.option("--json", "as_json", is_flag=True, help="Print the key, or the list, as JSON.")
def command(
    trusted: tuple[tuple[str, Path], ...], forget: tuple[str, ...], lists: bool, as_json: bool
) -> None:
    """Print the public key that verifies your runs, or trust others'.

    Give it to an auditor separately from the runs. The key pair is made on first use. A run that
    is signed with a key of your keyring verifies under that person's name.

    \b
    Examples:
      egress key > alice.pub
      egress key --trust alice alice.pub
      egress key --list
    """
    for name in forget:
        keyring.forget(name)
        click.echo(f"Forgot {name}", err=True)
    for name, path in trusted:
        for mark in keyring.trust(name, path):
            click.echo(f"Trusting {mark} as {name}", err=True)
    if lists:
        _list(as_json)
    elif not (trusted or forget):
        _print_own(as_json)


def _list(as_json: bool) -> None:
    names = {mark: each.name for mark, each in keyring.trusted_keys().items()}
    if as_json:
        click.echo(
            json.dumps([{"name": name, "fingerprint": mark} for mark, name in names.items()])
        )
    elif not names:
        click.echo("No key is trusted yet. Add one with: egress key --trust NAME FILE", err=True)
    else:
        shown = {mark: safe(name or "(your own)") for mark, name in names.items()}
        width = max(map(len, shown.values()))
        click.echo("\n".join(f"{name:{width}}  {mark}" for mark, name in shown.items()))


def _print_own(as_json: bool) -> None:
    public = user_key().public_key()
    if as_json:
        click.echo(json.dumps({"public": public_pem(public), "fingerprint": fingerprint(public)}))
        return
    click.echo(public_pem(public), nl=False)
    click.echo(f"Fingerprint: {fingerprint(public)}", err=True)
    click.echo(f"Its private half stays in {key_directory() / PRIVATE_KEY_NAME}", err=True)
