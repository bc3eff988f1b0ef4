"""`egress run` as the person at the terminal sees it: live refusals, questions, and the summary."""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from egress.audit.folder import RunFolder
from egress.audit.reader import end_record
from egress.backends.docker.console import Interrupted, attend, interrupt_on_signals
from egress.backends.docker.run import STATUS, Ending, Run
from egress.backends.docker.single_container import SingleContainer
from egress.backends.docker.startup import Plan, Startup
from egress.errors import EgressError
from egress.notices import say
from egress.review.text import safe
from egress.terminal.feed import Watch, print_summary


def run_in_terminal(plan: Plan, *, fail_on: str | None, summary: Path | None) -> int:
    """Gives the status to exit with."""
    check_summary(summary)
    with ExitStack() as stack:
        prompt = None
        if plan.ask_seconds:
            from egress.terminal.prompt import Prompt

            prompt = Prompt()
            stack.callback(prompt.close)
            plan = replace(plan, asker=prompt)
        interrupt_on_signals()
        try:
            run = Run(SingleContainer(plan))
            folder = run.parts.prepared.folder
            stack.enter_context(Watch(folder))
            if prompt:
                prompt.run = run.parts.prepared.run
            ending = attend(run, terminal=plan.terminal, notify=say, overlay=prompt)
        except Interrupted as interruption:
            say(str(interruption))
            return interruption.status
    return conclude(run, ending, fail_on=fail_on, summary=summary)


def check_summary(summary: Path | None) -> None:
    if summary and (summary.is_dir() or not _writable(summary)):
        raise EgressError(
            f"--summary: cannot write {summary}. Name a file in a folder that exists."
        )


def conclude[Parts: Startup](
    run: Run[Parts], ending: Ending, *, fail_on: str | None, summary: Path | None
) -> int:
    folder = run.parts.prepared.folder
    with suppress(OSError):
        print_summary(folder)
    if run.changes:
        say(run.changes)
    if ending.message:
        say(safe(ending.message))
    if summary:
        from egress.review.summary import write_summary

        write_summary(folder, summary)
    if ending.outcome == "exited" and fail_on and _happened(fail_on, folder):
        say(f"failing because of --fail-on {fail_on}; the workload's status was {ending.status}")
        return STATUS["stopped"]
    return ending.status


def _writable(path: Path) -> bool:
    return os.access(path if path.exists() else path.parent, os.W_OK)


def _happened(kind: str, folder: RunFolder) -> bool:
    end = end_record(folder.log)
    if end is None or end.totals is None:
        raise EgressError(f"--fail-on {kind} cannot be judged, as the log was cut short.")
    return bool(end.totals.leaks or (kind == "deny" and end.totals.refusals))
