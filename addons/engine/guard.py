"""Everything the engine does runs under this guard: a bug ends its connection, on the record."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress

from egress.gateway.gateway import Gateway
from egress.gateway.run_state import kind_and_place
from egress.policy.decision import Reason


class Guard:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(
        self, work: Coroutine[None, None, None], cut: Callable[[], None], *, eager: bool = False
    ) -> asyncio.Task[None]:
        """Run `work` as a task. If it raises, `cut` ends whatever it was serving."""
        task = asyncio.Task(
            self._run(work, cut), loop=asyncio.get_running_loop(), eager_start=eager
        )
        if not task.done():
            # The loop holds tasks only weakly.
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return task

    async def _run(self, work: Coroutine[None, None, None], cut: Callable[[], None]) -> None:
        try:
            await work
        except Exception as error:
            cut()
            self.report(error)

    def report(self, error: Exception) -> None:
        message = f"the gateway failed with {kind_and_place(error)}, and cut the connection"
        with suppress(Exception):
            self._gateway.turned_away("tcp", None, None, Reason.INTERNAL_ERROR, message)
