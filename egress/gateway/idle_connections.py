"""Connections that a client closed, with no complaint, before its first request.

Clients such as uv race several connections and drop the losers. Each is recorded, but as a
refusal only if its host and port are not allowed: otherwise clean jobs would fail.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from egress.gateway.run_state import RunState
from egress.policy.decision import Decision, Reason
from egress.policy.model import Host
from egress.policy.request import Request

FIRST_WAIT_SECONDS = 1
LONGEST_WAIT_SECONDS = 30
_MOST_REMEMBERED = 10_000


class IdleConnections:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._waiting = 0
        self._asked: set[tuple[Host, int]] = set()

    def note_request(self, request: Request) -> None:
        if len(self._asked) < _MOST_REMEMBERED:
            self._asked.add((request.host, request.port))

    async def nobody_asks(self, host: Host, port: int) -> bool:
        """Whether it lost no race: no request for this origin has come, nor comes soon."""
        if (host, port) not in self._asked and not self._run.halted:
            await self._wait_for_the_winner(lambda: True)
        return (host, port) not in self._asked

    async def decide(self, host: Host, port: int) -> Decision:
        run = self._run
        decision = run.judge.origin(host, port)
        if decision.reason in (None, Reason.DENIED_BY_RULE) or not run.launch.policy.registries:
            return decision
        if (host, port) not in run.file_hosts and not run.halted:
            # A registry's file host is known to be one only once a request to it is decided.
            await self._wait_for_the_winner(lambda: (host, port) in run.file_hosts)
        return run.file_hosts.get((host, port), decision)

    async def _wait_for_the_winner(self, known: Callable[[], bool]) -> None:
        run, task = self._run, asyncio.current_task()
        assert task
        run.underway[task] = None  # So that the run's end cuts the wait, and not the record.
        self._waiting += 1
        try:
            with suppress(TimeoutError, asyncio.CancelledError):
                async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                    await asyncio.sleep(FIRST_WAIT_SECONDS)
                    while not known() and self._any_request_is_undecided():
                        await asyncio.sleep(FIRST_WAIT_SECONDS)
        finally:
            self._waiting -= 1
            del run.underway[task]

    def _any_request_is_undecided(self) -> bool:
        return sum(decision is None for decision in self._run.underway.values()) > self._waiting
