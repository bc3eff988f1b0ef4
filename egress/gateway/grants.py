"""Changes to a live run's `allow` rules, each made by a person and recorded with their name."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from msgspec import structs

from egress.errors import EgressError
from egress.gateway.call_questions import CallQuestions
from egress.gateway.messages import Answer, Approval, Grant, Question, Withdrawn
from egress.gateway.run_state import RunState
from egress.policy.conflicts import check_protocols
from egress.policy.decision import Refused
from egress.policy.hosts import pattern_covers, patterns_overlap
from egress.policy.model import Host, Rule
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import Rules
from egress.policy.shorthand import parse_rule
from egress.records import GrantRecord

MAX_WAITING = 64
MAX_DECLINED = 1000
LONGEST_SECONDS = 365 * 86400
_APPROVED_BY = "approved by "


@dataclass(frozen=True)
class _Asked:
    question: Question
    request: Request
    deadline: float
    route: asyncio.Future[Route | None]
    """What the answer opens, or a grant that has settled the question."""


class Grants:
    """Carries out `approve` and `revoke`, and the questions of `--ask`."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._numbers = itertools.count(1)
        self._asked: _Asked | None = None
        self._one_at_a_time = asyncio.Lock()
        self.waiting = 0
        self._declined: set[str] = set()
        self.calls = CallQuestions(run, self._one_at_a_time, self._numbers, self._record)

    def apply(self, grant: Grant) -> str | None:
        """Gives what the person should know, if it did less than they may think."""
        if self._run.halted:
            raise EgressError(f"the run has ended: {self._run.halted.message}")
        if grant.action == "revoke":
            text = grant.rule if isinstance(grant.rule, str) else grant.rule.text
            return None if self.calls.revoke(text, grant.user) else self._revoke(text, grant.user)
        if grant.once and grant.seconds is not None:
            raise EgressError("a grant is for one request or for a time. Give --once or --for.")
        if grant.seconds is not None and not 0 < grant.seconds <= LONGEST_SECONDS:
            raise EgressError(
                "--for is above zero and at most 365d. Leave it out for the whole run."
            )
        rule = _approved_rule(grant.rule, grant.user)
        ceilings = self._run.judge.ceilings
        by_ceilings = ceilings.check_grant(rule) if ceilings else None
        note = self._check_budgets(rule) or by_ceilings
        self._approve(rule, grant.user, 0 if grant.once else grant.seconds)
        if (asked := self._open) and (route := self._allowing(asked.request)):
            asked.route.set_result(route)
            self._run.notify(Withdrawn(asked.question.id))
        return note

    def approvals(self) -> list[Approval]:
        now = asyncio.get_running_loop().time()
        left = {text: max(0, timer.when() - now) for text, timer in self._timers.items()}
        return [
            Approval(rule.text, rule.source, rule in self._run.once, left.get(rule.text))
            for rule in self._run.judge.allow
            if rule.source.startswith(_APPROVED_BY)
        ] + self.calls.approvals()

    async def ask(self, request: Request) -> Route | None:
        """The route that a person's answer opens, if any."""
        seconds = self._run.launch.ask_seconds
        if seconds is None or self.waiting >= MAX_WAITING:
            return None
        self.waiting += 1
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            with suppress(TimeoutError, EgressError):
                async with asyncio.timeout_at(deadline), self._one_at_a_time:
                    return await self._ask(request, deadline)
        finally:
            self.waiting -= 1
        return None

    def open_question(self) -> tuple[Question | None, float]:
        """With the seconds that are left to answer it."""
        if not (asked := self._open):
            return self.calls.open_question()
        return asked.question, max(0, asked.deadline - asyncio.get_running_loop().time())

    def answer(self, answer: Answer) -> None:
        """From the run's own terminal. One that comes second, or too late, does nothing."""
        asked = self._open
        if (
            asked
            and asked.question.id == answer.question
            and answer.choice != "no"
            and not asked.question.after_secret
            and asked.request.host in self._run.secret_hosts
        ):
            # The secret came while the question was on the screen, so it is put again.
            self._asked = replace(
                asked, question=structs.replace(asked.question, after_secret=True)
            )
            self._run.notify(self._asked.question)
            return
        with suppress(EgressError):
            self._take(answer)

    def answer_from_elsewhere(self, answer: Answer) -> None:
        self._take(answer)
        self._run.notify(Withdrawn(answer.question, answer.choice))

    @property
    def _open(self) -> _Asked | None:
        return self._asked if self._asked and not self._asked.route.done() else None

    def _allowing(self, request: Request) -> Route | None:
        route = self._run.judge.route(request)
        return route if route.decision.allowed else None

    async def _ask(self, request: Request, deadline: float) -> Route | None:
        run = self._run
        if route := self._allowing(request):
            return route  # An answer given while this one waited its turn covers it.
        text = request.authority if request.tls else f"http://{request.authority}"
        rule = parse_rule(text, "--ask")
        if text in self._declined or not run.judge.route(request, only=rule).decision.allowed:
            return None
        if run.judge.ceilings:
            run.judge.ceilings.check_grant(rule)  # What it raises ends the asking.
        what = f"{request.method} {request.url}"
        question = Question(next(self._numbers), what, text, request.host in run.secret_hosts)
        opened = asyncio.get_running_loop().create_future()
        self._asked = asked = _Asked(question, request, deadline, opened)
        run.notify(question)
        try:
            return await asked.route
        finally:
            self._asked = None
            if asked.route.cancelled():
                run.notify(Withdrawn(question.id))

    def _take(self, answer: Answer) -> None:
        if self.calls.take(answer):
            return
        if not (asked := self._open) or asked.question.id != answer.question:
            raise EgressError("that question is no longer open: it was answered, or it timed out")
        text = asked.question.rule
        if answer.choice == "no":
            if len(self._declined) < MAX_DECLINED:
                self._declined.add(text)
            asked.route.set_result(None)
            return
        rule = _approved_rule(text, answer.user)
        try:
            if answer.choice == "run":
                self._approve(rule, answer.user, None)
            else:
                self._record("approve", rule.text, answer.user, 0)
        except EgressError:
            asked.route.set_result(None)
            self._run.notify(Withdrawn(answer.question))
            raise
        asked.route.set_result(self._run.judge.route(asked.request, only=rule))

    def _approve(self, rule: Rule, user: str, seconds: float | None) -> None:
        """For `seconds`. None is the rest of the run, and 0 is one request, as in the log."""
        judge, once = self._run.judge, self._run.once
        self._check_not_denied(rule)
        same = self._same_as(rule)
        if any(each.text not in self._timers and each not in once for each in same):
            raise EgressError(f"{rule.text} is already allowed for the whole run")
        if same and seconds == 0:
            span = "one request" if same[0] in once else "a time"
            raise EgressError(f"{rule.text} is already allowed for {span}")
        # A `tls` grant under a wider `https` rule would turn scanning off for its host.
        check_protocols([*judge.allow, rule])
        self._record("approve", rule.text, user, seconds)
        for each in same:
            self._cancel_timer(each.text)
        once.difference_update(same)
        judge.enforce([*(each for each in judge.allow if each not in same), rule])
        if seconds == 0:
            once.add(rule)
        elif seconds is not None:
            loop = asyncio.get_running_loop()
            self._timers[rule.text] = loop.call_later(seconds, self._withdraw, rule.text)

    def _check_budgets(self, rule: Rule) -> str | None:
        """Every matching rule's budget applies. Gives a spent one that bars a part of `rule`."""
        note = None
        for each in self._run.judge.allow:
            if each.port != rule.port or not patterns_overlap(each.host, rule.host):
                continue
            if not (why := self._run.budgets.spent(each)):
                continue
            spent = f"the budget of {each.text} ({each.source}) is spent, and no grant lifts it"
            if _covers(each, rule):
                raise EgressError(f"{rule.text} would still be refused: {spent}. {why}")
            note = f"{spent}. {why}"
        return note

    def _check_not_denied(self, rule: Rule) -> None:
        whole_hosts = [r for r in self._run.launch.policy.deny if not (r.paths or r.methods)]
        sample = Request(
            protocol="http" if rule.protocol == "http" else "https",
            host=Host(rule.host),
            port=rule.port or 443,
            method="GET",
            path="/",
        )
        if denial := Rules((), whole_hosts).denial(sample):
            raise EgressError(
                f"{rule.text} is denied by {denial.rule} ({denial.source}), "
                "and a deny rule is never up for approval"
            )

    def _revoke(self, text: str, user: str) -> str | None:
        allow = self._run.judge.allow
        rules = [rule for rule in allow if rule.text == text]
        if rules or not text.startswith("{"):
            rules = self._same_as(rules[0] if rules else parse_rule(text, "revoke"))
        if not rules:
            listed = ", ".join(rule.text for rule in allow[-10:]) or "none"
            raise EgressError(f"this run has no allow rule {text}. Its latest are: {listed}")
        for rule in rules:
            self._withdraw(rule.text)
            self._record("revoke", rule.text, user, None)
        host, port = rules[0].host, rules[0].port
        allow = self._run.judge.allow
        left = [r.text for r in allow if r.port == port and patterns_overlap(r.host, host)]
        return f"these rules still reach {host}: {', '.join(left[:10])}" if left else None

    def _same_as(self, rule: Rule) -> list[Rule]:
        """The rules in force that say the same, however they are spelled."""
        return [
            each
            for each in self._run.judge.allow
            if structs.replace(each, text=rule.text, source=rule.source) == rule
        ]

    def _withdraw(self, text: str) -> None:
        self._cancel_timer(text)
        judge = self._run.judge
        self._run.once -= {rule for rule in judge.allow if rule.text == text}
        judge.enforce([rule for rule in judge.allow if rule.text != text])
        left = {rule.text for rule in judge.allow}
        self._run.cut(
            lambda decision: (
                any(rule.text == text for rule in decision.matched)
                and not any(rule.text in left for rule in decision.matched)
            )
        )

    def _cancel_timer(self, text: str) -> None:
        if timer := self._timers.pop(text, None):
            timer.cancel()

    def _record(self, action: str, rule: str, user: str, seconds: float | None) -> None:
        until = None
        if seconds is not None:
            end = datetime.now(UTC) + timedelta(seconds=seconds)
            until = end.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        try:
            self._run.record(GrantRecord(action=action, rule=rule, user=user, until=until))
        except Refused as refused:
            raise EgressError(str(refused)) from None


def _covers(wide: Rule, narrow: Rule) -> bool:
    return (
        pattern_covers(wide.host, Host(narrow.host))
        and not wide.methods
        and wide.paths in ((), narrow.paths)
    )


def _approved_rule(given: str | Rule, user: str) -> Rule:
    rule = parse_rule(given, "approve") if isinstance(given, str) else given
    return structs.replace(rule, source=_APPROVED_BY + user)
