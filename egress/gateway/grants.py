"""Changes to a live run's `allow` rules, each made by a person and recorded with their name."""

import asyncio
import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec import structs

from egress.errors import EgressError
from egress.gateway.messages import Answer, Grant, Question, Withdrawn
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


class Grants:
    """Carries out `approve` and `revoke`, and the questions of `--ask`."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._numbers = itertools.count(1)
        self._asked: dict[int, tuple[Request, asyncio.Future[Answer | None]]] = {}
        """The open question, if any. None in place of its answer: a grant has settled it."""
        self._one_at_a_time = asyncio.Lock()
        self._waiting = 0
        self._declined: set[str] = set()

    def apply(self, grant: Grant) -> str | None:
        """Gives what the person should know, if it did less than they may think."""
        if self._run.halted:
            raise EgressError(f"the run has ended: {self._run.halted.message}")
        if grant.action == "revoke":
            return self._revoke(grant.rule, grant.user)
        if grant.seconds is not None and not 0 < grant.seconds <= LONGEST_SECONDS:
            raise EgressError(
                "--for is above zero and at most 365d. Leave it out for the whole run."
            )
        rule = _approved_rule(grant.rule, grant.user)
        note = self._check_budgets(rule)
        self._approve(rule, grant.user, grant.seconds)
        for request, waiting in self._asked.values():
            if self._run.judge.route(request).decision.allowed and not waiting.done():
                waiting.set_result(None)
        return note

    async def ask(self, request: Request) -> Route | None:
        """The route that a person's answer opens, if any."""
        seconds = self._run.launch.ask_seconds
        if seconds is None or self._waiting >= MAX_WAITING:
            return None
        self._waiting += 1
        try:
            with suppress(TimeoutError, EgressError):
                async with asyncio.timeout(seconds), self._one_at_a_time:
                    return await self._ask(request)
        finally:
            self._waiting -= 1
        return None

    def answer(self, answer: Answer) -> None:
        if (asked := self._asked.get(answer.question)) and not asked[1].done():
            asked[1].set_result(answer)

    async def _ask(self, request: Request) -> Route | None:
        run = self._run
        if (route := run.judge.route(request)).decision.allowed:
            return route  # An answer given while this one waited its turn covers it.
        text = request.authority if request.tls else f"http://{request.authority}"
        would_help = run.judge.route(request, only=parse_rule(text, "--ask")).decision.allowed
        if text in self._declined or not would_help:
            return None
        number, answer = next(self._numbers), None
        self._asked[number] = (request, asyncio.get_running_loop().create_future())
        run.notify(Question(number, f"{request.method} {request.url}", text))
        try:
            answer = await self._asked[number][1]
        finally:
            del self._asked[number]
            if answer is None:
                run.notify(Withdrawn(number))
        if answer is None:
            return run.judge.route(request)
        if answer.choice == "no":
            if len(self._declined) < MAX_DECLINED:
                self._declined.add(text)
            return None
        rule = _approved_rule(text, answer.user)
        if answer.choice == "run":
            self._approve(rule, answer.user, None)
        else:
            self._record("approve", rule.text, answer.user, 0)
        return run.judge.route(request, only=rule)

    def _approve(self, rule: Rule, user: str, seconds: float | None) -> None:
        judge = self._run.judge
        self._check_not_denied(rule)
        same = self._same_as(rule)
        if any(each.text not in self._timers for each in same):
            raise EgressError(f"{rule.text} is already allowed for the whole run")
        # A `tls` grant under a wider `https` rule would turn scanning off for its host.
        check_protocols([*judge.allow, rule])
        self._record("approve", rule.text, user, seconds)
        for each in same:
            self._cancel_timer(each.text)
        judge.enforce([*(each for each in judge.allow if each not in same), rule])
        if seconds is not None:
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


def _approved_rule(text: str, user: str) -> Rule:
    return structs.replace(parse_rule(text, "approve"), source=f"approved by {user}")
