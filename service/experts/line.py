"""The inputs that wait for one expert: how many calls run at once, who goes next, and whether one more is in time.

The workers of a service share the expert's concurrency, so a batch that reaches one of them can use all of it. Each
writes its own row of a board in shared memory, and reads the others'. There is no lock for a killed worker to keep.
"""

import asyncio
import math
import mmap
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import numpy as np

from model_store.remote.answers import ExpertOptions

_ACCEPTED, _RUNNING, _WAITING_SINCE, _CALL_SECONDS, _SEEN_AT = _COLUMNS = range(5)
# A worker that hasn't written its row for this long is dead or frozen, and its places go to the others.
_STALE_SECONDS = 5
# Another worker's call ends with no signal.
_POLL_SECONDS = 0.005
_NEWEST_WEIGHT = 0.1
_FIRST_GUESS = 1 / 16  # Of the longest wait.


class SharedBoard:
    """Each worker's counts for one expert, in shared memory. It is made before the workers are forked."""

    def __init__(self, workers: int) -> None:
        memory = mmap.mmap(-1, workers * len(_COLUMNS) * np.float64().nbytes)
        self.rows = np.frombuffer(memory, np.float64).reshape(workers, len(_COLUMNS))


class WaitingLine:
    """One worker's part of an expert's waiting line, which is first come, first served across all workers."""

    def __init__(self, board: SharedBoard, worker: int, options: ExpertOptions, max_waiting: int) -> None:
        self._rows, self._own = board.rows, board.rows[worker]
        self._concurrency, self._longest_wait = options.concurrency, options.longest_wait_seconds
        self._max_waiting = max_waiting
        self._accepted: set[str] = set()  # Waiting or running. The thread that decides adds to it.
        self._started: dict[object, float] = {}
        self._head_of_line, self._freed = asyncio.Lock(), asyncio.Event()
        self._own[:] = 0
        self._own[_WAITING_SINCE] = math.inf
        self._publish()

    def has_room(self, own_seconds_each: float = 0) -> bool:
        """Returns whether one more would be answered in time. `own_seconds_each` is for an expert in this worker."""
        if len(self._accepted) >= self._max_waiting or len(self._accepted) * own_seconds_each > self._longest_wait:
            return False
        rows = self._live()
        rounds_ahead = sum(row[_ACCEPTED] for row in rows) // self._concurrency
        return rounds_ahead == 0 or (rounds_ahead + 1) * self._call_seconds(rows) <= self._longest_wait

    def accept(self, key: str) -> None:
        self._accepted.add(key)
        self._publish()

    def leave(self, key: str) -> None:
        self._accepted.discard(key)
        self._publish()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits for a free place, however long that takes, and holds it for the block."""
        since, call = time.monotonic(), object()
        async with self._head_of_line:
            self._own[_WAITING_SINCE] = since
            try:
                while not self._take_place(call, since):
                    self._freed.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._freed.wait(), _POLL_SECONDS)
            finally:
                self._own[_WAITING_SINCE] = math.inf
        try:
            yield
        finally:
            del self._started[call]
            self._publish()
            self._freed.set()

    def note_call(self, seconds: float) -> None:
        usual = self._own[_CALL_SECONDS] or seconds
        self._own[_CALL_SECONDS] = usual + _NEWEST_WEIGHT * (seconds - usual)

    async def keep_alive(self) -> None:
        self._publish()

    def _take_place(self, call: object, since: float) -> bool:
        if self._places_left(since) < 1:
            return False
        # It shows its claim and looks again, so that of two workers who saw one free place, at most one takes it.
        self._started[call] = time.monotonic()
        self._publish()
        if self._places_left(since) >= 0:
            return True
        del self._started[call]
        self._publish()
        return False

    def _places_left(self, since: float) -> float:
        """Counts the free places, less one for each worker that has waited longer."""
        return self._concurrency - sum(row[_RUNNING] + (row[_WAITING_SINCE] < since) for row in self._live())

    def _call_seconds(self, rows: list[list[float]]) -> float:
        """Estimates a call's length. Until one has ended it is a guess, or the oldest call's age if that is more."""
        if measured := [row[_CALL_SECONDS] for row in rows if row[_CALL_SECONDS]]:
            return float(self._own[_CALL_SECONDS]) or max(measured)
        now = time.monotonic()
        return max(_FIRST_GUESS * self._longest_wait, now - min(list(self._started.values()), default=now))

    def _live(self) -> list[list[float]]:
        since = time.monotonic() - _STALE_SECONDS
        return [row for row in self._rows.tolist() if row[_SEEN_AT] > since]

    def _publish(self) -> None:
        own = self._own
        own[_ACCEPTED], own[_RUNNING], own[_SEEN_AT] = len(self._accepted), len(self._started), time.monotonic()
