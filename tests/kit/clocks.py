"""The time, for a service in this process, as a test sets it."""

from service.ledger.engines import postgresql
from service.scheduling import clock
from service.scheduling.clock import DAY, HOUR


class Clocks:
    """Both databases' clocks, which start at noon."""

    def __init__(self, monkeypatch):
        self._patch, self._now, self._sql = monkeypatch, clock.now, postgresql._NOW
        self._ahead = 0
        self.step(12 * HOUR - clock.now() % DAY)

    def step(self, by):
        self._ahead += by
        self._patch.setattr(clock, "now", lambda: self._now() + self._ahead)
        self._patch.setattr(postgresql, "_NOW", f"({self._sql} + {self._ahead})")
