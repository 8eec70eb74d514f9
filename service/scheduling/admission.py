"""A bound on the inputs that wait for something, so that overload is refused rather than queued without end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from service.errors import UnavailableError


class Admission:
    """A count of waiting inputs, which refuses more while `places` wait or the oldest has waited `seconds`.

    A count alone suits no two models: a thousand inputs are a blink for one, and a minute for another.
    """

    def __init__(self, places: int, seconds: float, waiting_for: str) -> None:
        self.waiting = 0
        self._since: dict[object, float] = {}  # Oldest first.
        self._places, self._seconds = places, seconds
        self._refusal = f"the service is busy: too many inputs are waiting for {waiting_for}"

    def check(self, ahead: int = 0, seconds_each: float = 0) -> None:
        """Refuses an overload, counting `ahead` more inputs. With `seconds_each`, it also refuses a foreseen wait."""
        waiting = self.waiting + ahead
        waited = time.monotonic() - next(iter(self._since.values())) if self._since else 0
        if waiting >= self._places or max(waited, waiting * seconds_each) > self._seconds:
            raise UnavailableError(self._refusal)

    @contextmanager
    def place(self, inputs: int = 1) -> Iterator[None]:
        """Counts these inputs as waiting for as long as the `with` lasts, or refuses them."""
        self.check()
        self.waiting += inputs
        self._since[ticket := object()] = time.monotonic()
        try:
            yield
        finally:
            self.waiting -= inputs
            del self._since[ticket]
