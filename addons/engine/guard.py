"""Everything the engine does runs under this guard: a bug ends its connection, on the record."""

import asyncio
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path

from egress.gateway.gateway import Gateway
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

    def report(self, error: BaseException) -> None:
        # An exception's text may quote a credential, so only its kind and its place are told.
        frames = traceback.extract_tb(error.__traceback__)
        place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        message = f"the gateway failed with {type(error).__name__}{place}, and cut the connection"
        with suppress(Exception):
            self._gateway.turned_away("tcp", None, None, Reason.INTERNAL_ERROR, message)
