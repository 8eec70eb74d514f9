"""Stops calls to an expert that keeps failing, so that callers get their fallback at once."""

import time
from collections.abc import Callable

_FAILURES_IN_A_ROW = 5


class Breaker:
    def __init__(self, pause_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._pause_seconds = pause_seconds
        self._clock = clock
        self._failures = 0
        self._paused_until = 0.0

    def allows(self) -> bool:
        """After each pause, one call may go through to see whether the expert is back."""
        if self._failures < _FAILURES_IN_A_ROW:
            return True
        if self._clock() < self._paused_until:
            return False
        self._paused_until = self._clock() + self._pause_seconds
        return True

    def record(self, *, alive: bool) -> None:
        self._failures = 0 if alive else self._failures + 1
        self._paused_until = self._clock() + self._pause_seconds
