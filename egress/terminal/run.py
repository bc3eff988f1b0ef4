"""`egress run` as the person at the terminal sees it: live refusals, questions, and the summary."""

import os
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from egress.audit.folder import RunFolder
from egress.audit.reader import end_record
from egress.backends import new_run
from egress.errors import STATUS, EgressError
from egress.notices import say
from egress.review.text import safe
from egress.sandbox.live_run import LiveRun
from egress.sandbox.resources import Resources, RunPlan
from egress.sandbox.run import Ending, Run
from egress.sandbox.workload import Workload
from egress.terminal.background import fork_to_background
from egress.terminal.console import exiting_on_signals, run_attached, run_detached
from egress.terminal.feed import Watch, print_summary
from egress.terminal.prompt import Prompt

Opening = Callable[[Resources], None]


def run_in_terminal(
    plan: RunPlan,
    *,
    fail_on: str | None,
    summary: Path | None,
    opening: Opening | None = None,
) -> int:
    """Gives the status to exit with.

    `opening` is for a workload that draws the whole terminal. It is called just before the start,
    and says what the run was given. The refusals are then printed only after the end.
    """
    check_summary(summary)
    if plan.detached:
        return _run_in_background(plan, summary, opening)
    prompt = _prompt_for(plan)
    with exiting_on_signals(), closing(prompt) if prompt else nullcontext():
        run = _opened(replace(plan, asker=prompt), opening)
        if prompt:
            prompt.run = run.resources.prepared.run
        feed = Watch(run.resources.prepared.folder, announce=not opening)
        waits = opening and plan.terminal
        with nullcontext() if waits else feed:
            ending = run_attached(run, prompt)
        if waits:
            with feed:
                pass  # It tells what the log holds.
    return conclude(run, ending, fail_on=fail_on, summary=summary)


def _prompt_for(plan: RunPlan) -> Prompt | None:
    """`--ask` needs a terminal. A rule's `mcp.ask` uses one if there is one."""
    if plan.ask_seconds:
        return Prompt()
    policies = (plan.policy, *(ceiling.policy for ceiling in plan.policy.ceilings))
    if any(rule.mcp and rule.mcp.ask for policy in policies for rule in policy.allow):
        with suppress(EgressError):
            return Prompt()
    return None


def _opened(plan: RunPlan, opening: Opening | None) -> LiveRun[Workload]:
    run = new_run(plan)
    if opening:
        with run.closed_on_error():
            opening(run.resources)
    return run


def _run_in_background(plan: RunPlan, summary: Path | None, opening: Opening | None) -> int:
    detach = fork_to_background()
    with exiting_on_signals():
        run = _opened(plan, opening)
        prepared = run.resources.prepared

        def leave() -> None:
            name = plan.named.name if plan.named else prepared.run
            with Watch(prepared.folder, announce=not opening):
                pass  # It tells what the log holds so far.
            say(f"{name} runs in the background. See `egress watch {name}` and `egress ps`")
            print(prepared.run)
            detach(prepared.folder.notices)

        ending = run_detached(run, leave)
    return conclude(run, ending, fail_on=None, summary=summary)


def check_summary(summary: Path | None) -> None:
    if summary and (summary.is_dir() or not _writable(summary)):
        raise EgressError(
            f"--summary: cannot write {summary}. Name a file in a folder that exists."
        )


def conclude[Kind: Resources](
    run: Run[Kind], ending: Ending, *, fail_on: str | None, summary: Path | None
) -> int:
    folder = run.resources.prepared.folder
    with suppress(OSError):
        print_summary(folder)
    if run.changes:
        say(run.changes)
    if named := run.resources.plan.named:
        kept = f"{named.name} keeps its files"
        say(f"{kept}. Review with `egress diff {named.name}`" if run.resources.workspace else kept)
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
