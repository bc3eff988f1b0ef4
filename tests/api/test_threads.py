"""Awaiting a call that blocks."""

import asyncio
import contextvars
import threading

import anyio
import pytest

from egress.api.threads import BlockingCall, in_thread

pytestmark = pytest.mark.asyncio


async def test_more_calls_than_any_pool_has_threads_run_at_once():
    everyone = threading.Barrier(100, timeout=60)
    places = await asyncio.gather(*(in_thread(everyone.wait) for _ in range(100)))
    assert sorted(places) == list(range(100))


async def test_a_call_sees_the_context_and_its_error_is_raised():
    variable = contextvars.ContextVar("variable")
    variable.set("set")
    assert await in_thread(variable.get) == "set"
    with pytest.raises(ZeroDivisionError):
        await in_thread(lambda: 1 / 0)


async def test_a_task_that_is_cancelled_again_and_again_outlasts_its_thread():
    release, done = threading.Event(), []
    task = asyncio.create_task(in_thread(lambda: done.append(release.wait(60))))
    for _ in range(10):
        await asyncio.sleep(0)
        task.cancel()
    assert not task.done()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert done == [True]


async def test_a_cancelled_anyio_scope_waits_without_spinning():
    release = threading.Event()

    async def cancelled():
        with anyio.CancelScope() as scope:
            scope.cancel()
            await in_thread(lambda: release.wait(60))
        return scope.cancelled_caught

    task = asyncio.create_task(cancelled())
    for _ in range(100):
        await asyncio.sleep(0)
    times_cancelled = task.cancelling()
    release.set()
    assert (await task, times_cancelled) == (True, 1)


async def test_callbacks_run_in_the_task_and_hold_the_thread_back():
    call, order = BlockingCall(), []

    async def listener(number):
        await asyncio.sleep(0.01)
        order.append((number, asyncio.current_task()))

    def work():
        for number in range(2):
            call.in_task(listener)(number)
            order.append("thread")

    await call.run(work)
    task = asyncio.current_task()
    assert order == [(0, task), "thread", (1, task), "thread"]


async def test_a_callback_that_raises_interrupts_the_call():
    call, interrupted, seen = BlockingCall(), threading.Event(), []

    def work():
        for _ in range(3):
            call.in_task(lambda _: 1 / 0)(None)
        seen.append(interrupted.wait(60))

    with pytest.raises(ZeroDivisionError):
        await call.run(work, interrupted.set)
    assert seen == [True]
