"""Asking a person about one call of a tool that a rule lists under `mcp.ask`."""

import asyncio
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from msgspec import structs

from egress.errors import EgressError
from egress.gateway.messages import Answer, Approval, Question, Withdrawn
from egress.gateway.run_state import RunState
from egress.gateway.side_work import MAX_INLINE_SCAN, off_loop
from egress.policy.body import Ask
from egress.policy.decision import Refused
from egress.policy.request import Request
from egress.policy.units import format_duration

MAX_WAITING_CALLS = 64
MAX_SHOWN_ARGUMENTS = 30
MAX_SHOWN_CHARACTERS = 2000
"""Of each argument, so that a long one cannot push the others out of sight."""
_LONGEST_TEXT = 500
"""The workload writes the path too, and must not fill the screen with it."""
WATCHED_SECONDS = 3.0
"""`egress watch` asks for the status several times a second. After this long it has gone."""


@dataclass(frozen=True)
class _Open:
    question: Question
    deadline: float
    answer: asyncio.Future[Answer]


class CallQuestions:
    """They take turns with the questions about hosts, and share their numbers."""

    def __init__(
        self,
        run: RunState,
        turn: asyncio.Lock,
        numbers: Iterator[int],
        record: Callable[[str, str, str, float | None], None],
    ) -> None:
        self._run = run
        self._turn = turn
        self._numbers = numbers
        self._record = record
        self._open: _Open | None = None
        self._watched_until = 0.0
        self._for_the_run: dict[tuple[str, str, str | None], Approval] = {}
        self.waiting = 0

    def watched(self) -> None:
        """Notes that someone has `egress watch` open."""
        self._watched_until = _now() + WATCHED_SECONDS

    async def approve(self, request: Request, ask: Ask) -> None:
        """Returns if a person approves the call, or has for the run. Otherwise raises Refused."""
        launch = self._run.launch
        if _key(request, ask) in self._for_the_run:
            return
        how = f"To be asked, keep `egress watch {launch.run}` open and make the call again."
        if not (launch.has_asker or launch.ask_seconds or _now() < self._watched_until):
            raise _refusal(ask, f"Nobody was there to ask. {how}")
        if self.waiting >= MAX_WAITING_CALLS:
            raise _refusal(ask, f"{MAX_WAITING_CALLS} other calls are waiting for an answer.")
        self.waiting += 1
        deadline = _now() + launch.answer_seconds
        try:
            async with asyncio.timeout_at(deadline), self._turn:
                if _key(request, ask) not in self._for_the_run:
                    await self._ask(request, ask, deadline)
        except TimeoutError:
            waited = format_duration(launch.answer_seconds)
            raise _refusal(ask, f"Nobody answered within {waited}. {how}") from None
        finally:
            self.waiting -= 1

    def open_question(self) -> tuple[Question | None, float]:
        if not self._open or self._open.answer.done():
            return None, 0
        return self._open.question, max(0, self._open.deadline - _now())

    def take(self, answer: Answer) -> bool:
        """False if it is not an answer to the open question."""
        question, _ = self.open_question()
        if not (self._open and question and question.id == answer.question):
            return False
        action = "refuse" if answer.choice == "no" else "approve"
        try:
            self._record(action, question.rule, answer.user, None if answer.choice == "run" else 0)
        except EgressError as error:
            self._open.answer.set_exception(error)
            self._run.notify(Withdrawn(question.id))
            raise
        self._open.answer.set_result(answer)
        return True

    def approvals(self) -> list[Approval]:
        return list(self._for_the_run.values())

    def revoke(self, text: str, user: str) -> bool:
        """False if no tool is approved under this text."""
        kept = {key: each for key, each in self._for_the_run.items() if each.rule != text}
        if len(kept) == len(self._for_the_run):
            return False
        self._for_the_run = kept
        self._record("revoke", text, user, None)
        return True

    async def _ask(self, request: Request, ask: Ask, deadline: float) -> None:
        run, mask = self._run, self._run.inspector.mask
        arguments = await off_loop(MAX_INLINE_SCAN + 1, lambda: shown(ask.arguments, mask))
        text = mask(f"tool {ask.call.tool} on {request.authority}{request.path}")
        text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
        question = Question(next(self._numbers), f"to call the {text}", text, arguments=arguments)
        self._open = asked = _Open(question, deadline, asyncio.get_running_loop().create_future())
        run.notify(question)
        try:
            answer = await asked.answer
        finally:
            self._open = None
            if asked.answer.cancelled():
                run.notify(Withdrawn(question.id))
        if answer.choice == "no":
            refusal = structs.replace(ask.refusal, fix=None)
            raise _refusal(structs.replace(ask, refusal=refusal), "The person asked said no.")
        if answer.choice == "run":
            approval = Approval(text, f"approved by {answer.user}", False, None)
            self._for_the_run[_key(request, ask)] = approval


def shown(arguments: Any, mask: Callable[[str], str]) -> tuple[str, ...]:
    """A line for each argument, as JSON. Whatever is left out, a line says so."""
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"arguments": arguments}
    lines = []
    for key, value in islice(arguments.items(), MAX_SHOWN_ARGUMENTS):
        name = key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
        line = f"{name}: {json.dumps(value, ensure_ascii=False)}"
        # Masked before it is cut, since half a secret would not be found.
        line = mask(line.encode(errors="backslashreplace").decode())
        if (over := len(line) - MAX_SHOWN_CHARACTERS) > 0:
            line = f"{line[:MAX_SHOWN_CHARACTERS]} [and {over:,} more characters, not shown]"
        lines.append(line)
    if (over := len(arguments) - len(lines)) > 0:
        lines.append(f"[and {over:,} more arguments, not shown]")
    return tuple(lines)


def _key(request: Request, ask: Ask) -> tuple[str, str, str | None]:
    """One host may have a server at each of several paths."""
    return request.authority, request.path, ask.call.tool


def _refusal(ask: Ask, why: str) -> Refused:
    return Refused(structs.replace(ask.refusal, message=f"{ask.refusal.message} {why}"))


def _now() -> float:
    return asyncio.get_running_loop().time()
