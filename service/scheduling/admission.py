"""A bound on how long inputs wait for something, so that overload is refused rather than queued without end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from service.errors import UnavailableError

# However short their wait, waiting inputs may hold no more memory than this.
_MOST_BYTES = 256 * 2**20
# About what an input holds beside its tensor: its question, and a share of its request and connection.
_BYTES_AN_INPUT = 4096


class Admission:
    """The waiting inputs, which no more may join while they are expected to take `seconds`, or the oldest has.

    A count would suit no two models: a thousand inputs are a blink for one, and a minute for another.
    """

    def __init__(self, seconds: float, waiting_for: str) -> None:
        self.waiting = self._bytes = 0
        self._since: dict[object, float] = {}  # Oldest first.
        self._seconds = seconds
        self._refusal = f"the service is busy: too many inputs are waiting for {waiting_for}"

    def check(self, ahead: int = 0, seconds_each: float = 0) -> None:
        """Refuses an overload, counting `ahead` more inputs. With `seconds_each`, it also refuses a foreseen wait."""
        waiting = self.waiting + ahead
        waited = time.monotonic() - next(iter(self._since.values())) if self._since else 0
        if max(waited, waiting * seconds_each) > self._seconds or self._bytes + waiting * _BYTES_AN_INPUT > _MOST_BYTES:
            raise UnavailableError(self._refusal)

    @contextmanager
    def place(self, inputs: int = 1, held_bytes: int = 0) -> Iterator[None]:
        """Counts these inputs as waiting for as long as the `with` lasts, or refuses them."""
        self.check()
        self.waiting += inputs
        self._bytes += held_bytes
        self._since[ticket := object()] = time.monotonic()
        try:
            yield
        finally:
            self.waiting -= inputs
            self._bytes -= held_bytes
            del self._since[ticket]
