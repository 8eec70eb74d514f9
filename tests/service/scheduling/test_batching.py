import asyncio
import threading

import pytest

from service.scheduling.batching import Batcher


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
        batcher = Batcher(process, max_batch=8, at_once=lambda items: process(items) if inline else None)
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


def test_batches_chosen_out_of_order_give_each_caller_its_own_results_in_order():
    batches = []

    def process(items):
        batches.append(items)
        return [item * 10 for item in items]

    def like_the_oldest(items):
        return [index for index, item in enumerate(items) if item % 2 == items[0] % 2]

    async def run():
        batcher = Batcher(process, max_batch=8, choose=like_the_oldest)
        batcher.submit([8]).cancel()
        return await asyncio.gather(batcher.submit([1, 2, 3]), batcher.submit([4, 5]))

    assert asyncio.run(run()) == [[10, 20, 30], [40, 50]]
    assert batches == [[1, 3, 5], [2, 4]]


def test_a_long_queue_is_shown_in_part_and_loses_nothing():
    shown = []

    def every_other(items):
        shown.append(len(items))
        return range(0, len(items), 2)

    async def run():
        return await Batcher(list, choose=every_other).submit(range(5000))

    assert asyncio.run(run()) == list(range(5000))
    assert max(shown) == 1024
