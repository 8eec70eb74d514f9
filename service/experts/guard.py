"""What stands between the service and an expert of any kind: a line to wait in, a time limit, and a breaker."""

import asyncio
import time
from collections.abc import Callable

from model_store.remote.answers import Answer, BusyError, ExpertError, ExpertOptions
from service.experts.line import WaitingLine
from service.experts.protocol import Expert, Referral

_FAILURES_IN_A_ROW = 5


class ExpertGuard:
    """Calls one expert within its time limit, its waiting line and its circuit breaker."""

    def __init__(self, expert: Expert, options: ExpertOptions, line: WaitingLine) -> None:
        self.expert, self.options, self.line = expert, options, line
        self._breaker = Breaker(options.pause_seconds)
        self._failed_at = 0.0

    def has_room(self) -> bool:
        """Returns whether one more input would get its answer in time, or its fallback at once."""
        return self._breaker.is_open or self.line.has_room(self.expert.seconds_each)

    async def ask(self, referral: Referral) -> Answer:
        """Waits for a turn, then asks. The time limit starts then, since the wait is no failure of the expert's."""
        self.line.accept(referral.key)
        try:
            self._breaker.check(trial=False)
            async with self.line.turn():
                self._breaker.check(trial=True)
                return await self._call(referral)
        finally:
            self.line.leave(referral.key)

    async def _call(self, referral: Referral) -> Answer:
        started = time.monotonic()
        try:
            async with asyncio.timeout(None if self.expert.times_its_calls else self.options.timeout_seconds):
                answer = await self.expert.ask(referral)
        except TimeoutError as error:
            self._breaker.note_broken(cause := "no reply (TimeoutError)")
            raise ExpertError(cause, broken=True) from error
        except ExpertError as error:
            # Calls that meet one short outage together are one failure, or it would drop the whole line.
            brief = isinstance(error, BusyError) and not (error.holds_for_all or error.lost)
            if not (brief and started < self._failed_at):
                if error.broken:
                    self._breaker.note_broken(str(error))
                else:
                    self._breaker.note_alive()
                self._failed_at = time.monotonic()
            raise
        self._breaker.note_alive()
        self.line.note_call(time.monotonic() - started)
        return answer


class Breaker:
    """Stops calls to an expert that keeps failing, so that callers get their fallback at once."""

    def __init__(self, pause_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._pause_seconds = pause_seconds
        self._clock = clock
        self._failures = 0
        self._cause = ""
        self._paused_until = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= _FAILURES_IN_A_ROW and self._clock() < self._paused_until

    def check(self, *, trial: bool) -> None:
        """Raises during a pause. After each, one call, the `trial`, may go through to see if the expert is back."""
        if self.is_open:
            raise ExpertError(f"{self._cause}. It keeps failing, so it isn't being called for now")
        if trial:
            self._paused_until = self._clock() + self._pause_seconds

    def note_alive(self) -> None:
        self._failures = 0

    def note_broken(self, cause: str) -> None:
        self._failures, self._cause = self._failures + 1, cause
        self._paused_until = self._clock() + self._pause_seconds
