"""What `egress watch` is told of a live run, beyond its log."""

from collections.abc import Iterator
from heapq import nlargest

from egress.calls.usage.caps import caps_of
from egress.gateway.grants import Grants
from egress.gateway.messages import Budget, Status
from egress.gateway.run_state import RunState
from egress.policy.model import Policy

MAX_LISTED = 200
"""Of budgets, of grants and of files. A view asks several times a second."""


def status_of(run: RunState, grants: Grants) -> Status:
    budgets = list(_budgets(run))
    fullest = set(nlargest(MAX_LISTED, budgets, key=lambda budget: budget.share))
    grants.calls.watched()
    question, seconds = grants.open_question()
    return Status(
        question=question,
        seconds_to_answer=seconds,
        waiting=grants.waiting + grants.calls.waiting,
        budgets=tuple(each for each in budgets if each in fullest),
        approvals=tuple(grants.approvals()[-MAX_LISTED:]),
        policy_files=_policy_files(run.launch.policy),
    )


def _budgets(run: RunState) -> Iterator[Budget]:
    for cap in caps_of(run.launch.policy):
        yield Budget("models", cap.source, cap.part_of(run.ledger.used), cap.limit, cap=cap.key)
    bounds = run.judge.ceilings.bounds if run.judge.ceilings else ()
    for rule in (*run.judge.allow, *(rule for each in bounds for rule in each.budgets.values())):
        if rule.max_upload is None and not rule.max_rate:
            continue
        sent, requests = run.budgets.used(rule)
        if rule.max_upload is not None:
            yield Budget(rule.host, rule.source, sent, rule.max_upload)
        if rate := rule.max_rate:
            yield Budget(rule.host, rule.source, requests, rate.requests, rate.seconds)


def _policy_files(policy: Policy) -> tuple[str, ...]:
    lockfiles = {path for entry in policy.registries for path in entry.lockfiles + entry.advisories}
    return tuple(path for path in policy.files[:MAX_LISTED] if path not in lockfiles)
