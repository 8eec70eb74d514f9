"""The threads on which raw inputs become tensors, in queues that keep one kind of work from holding up another."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from model_store.inputs import Input, InputSpec, RawInput, Tensor
from model_store.inputs.kind import Body
from service.errors import UnavailableError
from service.monitoring import metrics
from service.scheduling.admission import Admission

T = TypeVar("T")

_SHOWING_THREADS = 2
_AGAIN_SECONDS = 0.1


class _ThreadQueue:
    """Threads that refuse work that has waited too long. A batch is admitted whole, so only that bounds its time."""

    def __init__(self, threads: int, max_wait_seconds: float) -> None:
        self._threads = ThreadPoolExecutor(threads, "decode")
        self._seconds = max_wait_seconds
        self._admission = Admission(self._seconds, "decoding")

    async def run(self, work: Callable[[], T], held_bytes: int = 0) -> T:
        deadline = time.monotonic() + self._seconds

        def unless_late() -> T:
            if time.monotonic() > deadline:
                raise UnavailableError("the service is busy: this input waited too long for decoding")
            return work()

        with self._admission.place(1, held_bytes):
            return await asyncio.get_running_loop().run_in_executor(self._threads, unless_late)


class Decoder:
    def __init__(self, threads: int, max_wait_seconds: float) -> None:
        self._ordinary = _ThreadQueue(threads, max_wait_seconds)
        # One at a time, in a queue of their own: that bounds their memory, and no ordinary photo waits behind them.
        self._large = _ThreadQueue(1, max_wait_seconds)
        self._turn, self._experts_turns = asyncio.Lock(), asyncio.Semaphore(threads)
        self._showing = _ThreadQueue(_SHOWING_THREADS, max_wait_seconds)
        self._waiting_to_show = Admission(max_wait_seconds, "decoding")

    async def on_a_thread(self, spec: InputSpec, raw: RawInput) -> Tensor:
        with metrics.DECODE_SECONDS.time():
            result = await self._ordinary.run(partial(spec.encode_unless_large, raw), len(raw))
            return await self._large.run(result, len(raw)) if callable(result) else result

    async def for_expert(self, spec: InputSpec, raw: RawInput) -> Tensor:
        """Decodes a deferred input. Only a few go at a time, so that a deferred batch doesn't fill the queue."""
        async with self._experts_turns:
            return await _until_admitted(partial(self.on_a_thread, spec, raw))

    async def large_for_expert(self, work: Callable[[], T]) -> T:
        return await _until_admitted(partial(self._in_turn, work))

    async def shown(self, read: Callable[[], Input], show: Callable[[Input], Body]) -> Body:
        """Returns a stored input as a person is to see it.

        A large one is read again when its turn comes, so that none waits in memory.
        """

        def unless_large() -> Body | None:
            stored = read()
            return None if stored.kind.is_large(stored.raw) else show(stored)

        if body := await self._showing.run(unless_large):
            return body
        with self._waiting_to_show.place():
            return await self._in_turn(lambda: show(read()))

    async def _in_turn(self, work: Callable[[], T]) -> T:
        """Runs other work on a large input. Each enters the queue alone, so a prediction waits behind one at most."""
        async with self._turn:
            return await self._large.run(work)


async def _until_admitted(decode: Callable[[], Awaitable[T]]) -> T:
    """Tries again for as long as decoding is refused, since a deferred input can no longer be turned away."""
    while True:
        with suppress(UnavailableError):
            return await decode()
        await asyncio.sleep(_AGAIN_SECONDS)
