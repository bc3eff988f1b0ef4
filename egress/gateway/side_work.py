"""Work that runs beside a request's own task, and is never left behind by it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from egress.leaks.inspector import is_packed

MAX_INLINE_SCAN = 2048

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
        await _see_out(tasks)


def work_of(data: bytes) -> int:
    """The size to give `off_loop`. Short compressed data can be a long scan."""
    return len(data) + MAX_INLINE_SCAN * (len(data) <= MAX_INLINE_SCAN and is_packed(data))


async def off_loop[T](size: int, scan: Callable[[], T]) -> T:
    """A long scan runs in a thread, so that it stalls no other connection."""
    if size <= MAX_INLINE_SCAN:
        return scan()
    job = asyncio.get_running_loop().run_in_executor(None, scan)
    await _see_out([job])
    return job.result()


async def _see_out(jobs: Sequence[asyncio.Future[Any]]) -> None:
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
