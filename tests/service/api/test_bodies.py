import asyncio

import pytest

from service.api.middleware.bodies import _MemoryPool


def test_memory_goes_to_whoever_came_first_and_is_not_waited_for_without_end():
    async def run():
        pool, order = _MemoryPool(10, 0.2), []

        async def take(name, share):
            async with pool.reserve(share):
                order.append(name)

        async with pool.reserve(6):
            with pytest.raises(TimeoutError):
                await take("late", 5)
            await take("fits", 4)
            waiting = [asyncio.create_task(take(*each)) for each in [("larger than the pool", 99), ("small", 1)]]
            await asyncio.sleep(0)
        await asyncio.gather(*waiting)
        return order

    assert asyncio.run(run()) == ["fits", "larger than the pool", "small"]
