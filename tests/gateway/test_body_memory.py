"""The memory for held bodies is bounded, and no few origins can take all of it."""

import asyncio
from random import Random

import pytest

from egress.gateway.body_memory import MAX_HELD_BYTES, BodyMemory
from egress.gateway.request_body import MAX_WHOLE_BODY


@pytest.mark.parametrize("stalled", [1, 3, 10])
def test_origins_that_have_stopped_reading_leave_memory_for_another(stalled):
    async def story():
        memory = BodyMemory()
        origins = [(f"{number}.test", 443) for number in range(stalled) for _ in range(40)]
        takers = [asyncio.create_task(memory.take(each, MAX_WHOLE_BODY, 0)) for each in origins]
        other = asyncio.create_task(memory.take(("other.test", 443), 2**20, 0))
        await asyncio.sleep(0)
        return sum(taker.done() for taker in takers), other.done()

    held, other_fits = asyncio.run(story())
    assert 0 < held * MAX_WHOLE_BODY < MAX_HELD_BYTES
    assert other_fits


@pytest.mark.parametrize("seed", range(5))
def test_bodies_that_come_in_parts_never_wait_for_each_other(seed):
    random, memory, held = Random(seed), BodyMemory(), [0]

    async def body(origin, parts):
        for number, size in enumerate(parts):
            await memory.take(origin, size, sum(parts[number + 1 :]))
            held.append(held[-1] + size)
            await asyncio.sleep(0)
        memory.give_back(origin, sum(parts))
        held.append(held[-1] - sum(parts))

    def parts():
        return [random.randrange(1, MAX_WHOLE_BODY // 8) for _ in range(8)]

    async def story():
        bodies = [body((f"{random.randrange(6)}.test", 443), parts()) for _ in range(300)]
        await asyncio.wait_for(asyncio.gather(*bodies), 60)

    asyncio.run(story())
    assert MAX_HELD_BYTES // 2 < max(held) <= MAX_HELD_BYTES
