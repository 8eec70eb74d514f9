"""Notices when the database's clock is set, so that a cap's period lasts as long as it would have."""

import logging
import threading
import time
from typing import NamedTuple

from service.scheduling.clock import DAY, SECOND

log = logging.getLogger(__name__)

# A smaller step moves a period's end by no more than itself.
_LEAST_STEP = 5 * SECOND
_LONGEST_PERIOD = 31 * DAY
# Linux's monotonic clock stops while the machine sleeps, which would look like a step. macOS's doesn't.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady() -> int:
    """Returns milliseconds on a clock that nobody can set."""
    return time.clock_gettime_ns(_STEADY) // 1_000_000


class FormerClock(NamedTuple):
    """The database's clock as it ran before a step."""

    left_at: int  # What it read when it was set,
    now: int  # and what it would read now.


class ClockSteps:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The least and the most by which the database's clock was ahead of the steady one.
        self._ahead: tuple[int, int] | None = None
        self._former: list[tuple[int, int]] = []  # For each step: how far ahead it was before, and the steady time.

    def note(self, now: int, asked_at: int) -> list[FormerClock]:
        """Checks the database's time for a step, and returns the former clocks, oldest first.

        `now` was read at some moment since `asked_at`, so no wait or freeze is taken for a step.
        """
        moment = steady()
        least, most = now - moment, now - asked_at
        with self._lock:
            before, self._ahead = self._ahead, (least, most)
            if before and (least > before[1] + _LEAST_STEP or most < before[0] - _LEAST_STEP):
                self._former = [
                    *(each for each in self._former if moment - each[1] < _LONGEST_PERIOD),
                    (before[0], moment),
                ]
                log.warning(
                    "the database's clock has stepped by %+.0f s. Caps keep to the former time until their periods"
                    " end; if the new time is the right one, restart the service",
                    (least - before[0]) / SECOND,
                )
            return [FormerClock(ahead + then, ahead + moment) for ahead, then in self._former]
