"""Awaiting a call that blocks.

Each call gets a thread of its own. A command may last for hours, so a pool of any size could
starve. No call outlives the coroutine that awaits it, even one that is cancelled.
"""

import asyncio
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import cast


class BlockingCall[T]:
    """One call in another thread, which may have functions called back in the awaiting task."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._callbacks: asyncio.Queue[Callable[[], object] | None] = asyncio.Queue()
        self._called_back = threading.Semaphore(0)
        self._finished = asyncio.Event()
        self._error: BaseException | None = None
        self._given_up = False

    def in_task[A](self, callback: Callable[[A], object]) -> Callable[[A], None]:
        """For the thread to call. It waits for the callback, so a slow one holds the call back."""

        def call_back(argument: A) -> None:
            if not self._given_up:
                self._on_loop(partial(self._callbacks.put_nowait, partial(callback, argument)))
                self._called_back.acquire()

        return call_back

    async def run(self, call: Callable[[], T], interrupt: Callable[[], object] | None = None) -> T:
        """`interrupt` ends the call early, if the task is cancelled or a callback raises."""
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._work, call), daemon=True).start()
        try:
            while callback := await self._callbacks.get():
                if inspect.isawaitable(answer := callback()):
                    await answer
                self._called_back.release()
        except BaseException as error:
            self._given_up = True
            self._called_back.release()
            if interrupt:
                threading.Thread(target=interrupt, daemon=True).start()
            if not isinstance(error, GeneratorExit):  # The loop has gone, and nothing can wait.
                await self._await_thread()
            raise
        if self._error:
            raise self._error
        return self._result

    def _work(self, call: Callable[[], T]) -> None:
        try:
            self._result = call()
        except BaseException as error:
            self._error = error
        self._on_loop(self._finish)

    def _finish(self) -> None:
        self._finished.set()
        self._callbacks.put_nowait(None)

    def _on_loop(self, action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(action)

    async def _await_thread(self) -> None:
        """A further cancellation is put off until the thread has ended."""
        cancelled = None
        with _anyio_shield():
            while not self._finished.is_set():
                try:
                    await self._finished.wait()
                except asyncio.CancelledError as error:
                    cancelled = error
        if cancelled:
            raise cancelled


async def in_thread[T](call: Callable[[], T]) -> T:
    """If the task is cancelled, the call still runs to its end first."""
    return await BlockingCall[T]().run(call)


def _anyio_shield() -> AbstractContextManager[object]:
    """Inside a cancelled scope, anyio cancels a task again on every turn of the loop."""
    if anyio := sys.modules.get("anyio"):
        return cast(AbstractContextManager[object], anyio.CancelScope(shield=True))
    return nullcontext()
