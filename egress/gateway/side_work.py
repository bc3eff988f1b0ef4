"""Work that runs beside a request's own task, and is never left behind by it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from egress.leaks.inspector import is_packed

MAX_INLINE_SCAN = 2048
"""Bytes. So short a scan costs less than handing it to a thread."""

Direction = Coroutine[None, None, bool]
"""Returns whether its end is the end of both."""


async def both(*directions: Direction) -> None:
    """An error in one direction ends the other, and is raised."""
    tasks = [asyncio.create_task(direction) for direction in directions]
    pending = set(tasks)
    try:
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if any(task.exception() or task.result() for task in done):
                break
    finally:
        for task in tasks:
            task.cancel()
        await _wait_for_all(tasks)


def work_of(data: bytes) -> int:
    """The size to give `off_loop`. Short compressed data can be a long scan."""
    return len(data) + MAX_INLINE_SCAN * (len(data) <= MAX_INLINE_SCAN and is_packed(data))


async def off_loop[T](size: int, scan: Callable[[], T]) -> T:
    """A long scan runs in a thread, so that it stalls no other connection."""
    if size <= MAX_INLINE_SCAN:
        return scan()
    # The pool's thread keeps its task until its next turn after giving the result, which on a
    # busy machine is late. `scan` holds a whole body, so the task lets go of it when it is done.
    to_do = [scan]
    job = asyncio.get_running_loop().run_in_executor(None, lambda: to_do.pop()())
    await _wait_for_all([job])
    return job.result()


async def _wait_for_all(jobs: Sequence[asyncio.Future[Any]]) -> None:
    """Waits even when cancelled, and a job's error outranks that: it may be a finding."""
    cancelled = False
    while not all(job.done() for job in jobs):
        try:
            await asyncio.wait(jobs)
        except asyncio.CancelledError:
            cancelled = True
    if failed := [job for job in jobs if not job.cancelled() and job.exception()]:
        failed[0].result()
    if cancelled:
        raise asyncio.CancelledError
