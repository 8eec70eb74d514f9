"""Dynamic batching of concurrent calls. It never waits for a batch to fill: each is what came during the last."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Choosing among all of a long queue would take longer the more was waiting.
_MOST_SHOWN = 1024


def unwrap(result: Result | Exception) -> Result:
    """Returns a result, or raises it if it is an exception."""
    if isinstance(result, Exception):
        raise result
    return result


class _Submission(Generic[Result]):
    __slots__ = ("future", "missing", "results")

    def __init__(self, length: int) -> None:
        self.missing = length
        self.results: list[Any] = [None] * length
        self.future: asyncio.Future[list[Result | Exception]] = asyncio.get_running_loop().create_future()


class Batcher(Generic[Item, Result]):
    """A queue whose items `process` gets in batches, first in, first out, on a thread of its own.

    `at_once` is offered each batch first, on the event loop, and gives None for one that needs the thread.
    `choose` makes a batch otherwise: it is shown the oldest that are waiting, in order, and gives the indices of some.
    """

    def __init__(
        self,
        process: Callable[[list[Item]], Sequence[Result | Exception]],
        max_batch: int = 1,
        *,
        at_once: Callable[[list[Item]], Sequence[Result | Exception] | None] | None = None,
        choose: Callable[[list[Item]], Sequence[int]] | None = None,
    ) -> None:
        self._process = process
        self._max_batch = max_batch
        self._waiting: deque[tuple[Item, _Submission[Result], int]] = deque()
        self._at_once, self._choose = at_once, choose
        self._thread = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None

    def submit(self, items: Sequence[Item]) -> asyncio.Future[list[Result | Exception]]:
        """Returns a future of each item's result, in order. One that failed has its exception, and harms no other."""
        submission: _Submission[Result] = _Submission(len(items))
        if not items:
            submission.future.set_result([])
        self._waiting.extend([(item, submission, index) for index, item in enumerate(items)])
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        return submission.future

    async def submit_one(self, item: Item) -> Result:
        return unwrap((await self.submit([item]))[0])

    async def _drain(self) -> None:
        try:
            while batch := self._take():
                results = await self._run([entry[0] for entry in batch])
                for (_, submission, index), result in zip(batch, results, strict=True):
                    submission.results[index] = result
                    submission.missing -= 1
                    if not submission.missing and not submission.future.cancelled():
                        submission.future.set_result(submission.results)
                await asyncio.sleep(0)  # So that one quick batch after another doesn't starve everything else.
        finally:
            self._draining = None

    def _take(self) -> list[tuple[Item, _Submission[Result], int]]:
        oldest: list[tuple[Item, _Submission[Result], int]] = []
        while self._waiting and len(oldest) < (_MOST_SHOWN if self._choose else self._max_batch):
            entry = self._waiting.popleft()
            if not entry[1].future.cancelled():
                oldest.append(entry)
        if not self._choose or len(oldest) <= 1:
            return oldest
        left = dict(enumerate(oldest))
        chosen = [left.pop(index) for index in self._choose([entry[0] for entry in oldest])]
        self._waiting.extendleft(reversed(left.values()))
        return chosen

    async def _run(self, items: list[Item]) -> Sequence[Result | Exception]:
        try:
            if self._at_once and (results := self._at_once(items)) is not None:
                return results
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._process, items)
        except Exception as error:
            return [error] * len(items)
