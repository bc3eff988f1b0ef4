"""`egress agent` as the person at the terminal sees it: a few lines, and then the agent itself."""

import os
import select
import shutil
import sys
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from egress.agents.file import Agent
from egress.agents.opening import opening
from egress.agents.plan import plan_agent, with_agent_installed
from egress.agents.sandbox import note_start, notes_of
from egress.agents.settings import UsersSettings
from egress.agents.start import command_for, files_for
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.notices import say
from egress.review.text import safe
from egress.sandbox.commands import Command
from egress.sandbox.named import Choices, NamedSandbox
from egress.sandbox.named_plan import joined, policy_of
from egress.sandbox.resources import Resources
from egress.sandbox.run_client import RunClient
from egress.terminal.console import exiting_on_signals
from egress.terminal.feed import paint
from egress.terminal.remote import attach, execute
from egress.terminal.run import check_summary, run_in_terminal
from egress.terminal.tty import has_terminal

READING_SECONDS = 10
"""An agent takes the whole screen, so lines that are new stay this long, or until Enter."""
_LABEL_WIDTH = 10


def start_agent(
    agent: Agent,
    named: NamedSandbox,
    given: Choices,
    *,
    update: bool,
    fail_on: str | None,
    summary: Path | None,
    **fields: Any,
) -> int:
    """Gives the status to exit with. `fields` are the rest of the plan."""
    check_summary(summary)
    plan = plan_agent(agent, named, given, attended=has_terminal(), **fields)
    claimed = plan.named
    assert claimed
    try:
        with exiting_on_signals():
            plan = with_agent_installed(agent, plan, again=update)
    except BaseException:
        claimed.release()
        raise
    return run_in_terminal(plan, fail_on=fail_on, summary=summary, opening=partial(_open, agent))


def join_agent(
    agent: Agent,
    client: RunClient,
    given: Choices,
    arguments: Sequence[str],
    *,
    fresh: bool,
    detach: bool,
    terminal: bool,
) -> int:
    """Attaches to an agent in the background. Beside any other, it opens a second session."""
    named = NamedSandbox(name := client.about.name or "")
    notes = notes_of(named)
    if (notes.agent, notes.run) != (agent.name, client.about.run):
        raise EgressError(
            f"the sandbox {name} is running something other than {agent.name}. "
            f"End that with `egress stop {name}`, or choose another --name."
        )
    is_edited = notes.files.get(agent.name, agent.source) != agent.source
    if is_edited or _asks_for_more(given, named):
        raise already_running(name)
    if detach and not (arguments or fresh):
        say(f"{name} is already running")
        return 0
    if client.about.detached and not (arguments or fresh):
        return attach(client)
    say(f"{name} is already running. This second session shares its files, and ends with it")
    words = tuple(command_for(agent, arguments, fresh=True))
    if detach:
        client.start_in_background(Command(words=words))
        return 0
    return execute(client, Command(words=words, has_input=True, terminal=terminal))


def already_running(name: str) -> EgressError:
    return EgressError(
        f"the sandbox {name} is running, and what you ask for needs a new start. "
        f"End it first with `egress stop {name}`."
    )


def _asks_for_more(given: Choices, named: NamedSandbox) -> bool:
    """The same command, typed again, does not."""
    before = named.remembered()
    choices, texts = joined(given, before)
    if choices != before.choices:
        return True
    policy_of(choices, texts)
    return texts.used != before.policy_texts


def _open(agent: Agent, resources: Resources) -> None:
    """With the sandbox built, and the agent not yet started."""
    plan, prepared = resources.plan, resources.prepared
    assert plan.named
    unused = {
        key: Secret(os.fsencode(os.environ[key])) for key in agent.keys if os.environ.get(key)
    }
    settings = UsersSettings(agent.settings, prepared.policy, unused | prepared.secrets)
    has_key = any(binding.name in agent.keys for binding in prepared.policy.credentials)
    resources.add_client_files(files_for(agent, settings, has_key=has_key))
    name, notes = plan.named.name, notes_of(plan.named)
    lines = opening(prepared.policy, settings, name, asks=bool(plan.ask_seconds))
    earlier = notes.files.get(agent.name)
    if earlier and earlier.text != agent.source.text:
        say(f"{safe(agent.source.path)} has changed since the last start")
    unnamed = plan.remembered and not plan.remembered.choices.policy
    if unnamed and Path(plan.policy.sandbox.workspace or "", "egress.yaml").exists():
        say("egress.yaml is not read. To use it from now on, add --policy egress.yaml")
    say("\n".join([f"{agent.name} is in the sandbox {name}", *map(_laid_out, lines.items())]))
    told = "\n".join(lines.values())
    note_start(plan.named, agent, prepared.run, told)
    if told != notes.opening and plan.terminal and not plan.detached and has_terminal():
        say(f"{agent.name} opens in {READING_SECONDS} seconds, or when you press Enter")
        if select.select([0], [], [], READING_SECONDS)[0]:
            os.read(0, 4096)
    elif plan.terminal and sys.stderr.isatty():
        print(file=sys.stderr)


def _laid_out(line: tuple[str, str]) -> str:
    label, text = line
    margin = _LABEL_WIDTH + 2
    columns = shutil.get_terminal_size().columns if sys.stderr.isatty() else sys.maxsize
    rows = textwrap.wrap(
        safe(text), max(columns - margin - 1, 20), break_on_hyphens=False, break_long_words=False
    )
    return f"  {paint(label.ljust(_LABEL_WIDTH), 'cyan')}" + f"\n{' ' * margin}".join(rows)
