import asyncio
import threading

import pytest

from service.batching import Batcher


def test_a_lone_item_runs_alone_and_those_that_came_meanwhile_run_together_in_order():
    batches, started, release = [], threading.Event(), threading.Event()

    def process(items):
        batches.append(items)
        started.set()
        release.wait()
        return [item * 10 for item in items]

    async def run():
        batcher = Batcher(process, max_batch=3)
        futures = [batcher.submit([0])]
        await asyncio.to_thread(started.wait)
        futures += [batcher.submit(items) for items in ([1], [], [2, 3, 4, 5])]
        release.set()
        return await asyncio.gather(*futures)

    assert asyncio.run(run()) == [[0], [10], [], [20, 30, 40, 50]]
    assert batches == [[0], [1, 2, 3], [4, 5]]


@pytest.mark.parametrize("inline", [False, True])
def test_failures_and_callers_that_give_up_harm_nobody_else(inline):
    def process(items):
        if "crash" in items:
            raise RuntimeError
        return [ValueError() if item == "bad" else item for item in items]

    async def run():
        batcher = Batcher(process, max_batch=8, is_quick=lambda _: inline)
        with pytest.raises(RuntimeError):
            await batcher.submit_one("crash")
        for _ in range(20):
            batcher.submit(["crash"]).cancel()
        running = batcher.submit(["gone"])
        await asyncio.sleep(0)
        running.cancel()
        return await batcher.submit(["a", "bad", "b"])

    first, bad, last = asyncio.run(run())
    assert (first, type(bad), last) == ("a", ValueError, "b")
