"""What a shell is offered for a RUN and for a preset. Imports wait, as every command loads this."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem


def runs(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """Ids, the latest first. What begins no id may be a run's folder."""
    from egress.audit.folder import run_ids

    with suppress(OSError):
        if ids := [run for run in reversed(run_ids()) if run.startswith(typed)]:
            return [CompletionItem(run) for run in ids]
    return [CompletionItem(typed, type="dir")]


def presets(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from egress.policyfile.load import preset_names

    return [name for name in preset_names() if name.startswith(typed)]
