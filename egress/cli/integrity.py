"""Keeps the commands that act on a log from acting on an altered one."""

import sys

import click

from egress.audit.folder import RunFolder
from egress.audit.verify import alteration
from egress.review.text import safe


def exit_if_altered(*folders: RunFolder) -> None:
    """Names each altered run and exits 1. It needs no key, so anyone's run can be checked."""
    verdicts = [verdict for folder in folders if (verdict := alteration(folder))]
    for verdict in verdicts:
        click.echo(f"egress: run {safe(verdict.run)}: {verdict}.", err=True)
    if verdicts:
        click.echo(
            "egress: nothing is made from an altered log. Get the original from whoever made "
            "the run; `egress log` shows this one as it is.",
            err=True,
        )
        sys.exit(1)
