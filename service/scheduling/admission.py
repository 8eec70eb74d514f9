"""A bound on the inputs that wait for something, so that overload is refused rather than queued without end."""

import time

from service.errors import UnavailableError


class Admission:
    """It refuses while `places` inputs wait, or the oldest has waited `seconds`.

    A count alone suits no two models: a thousand inputs are a blink for one, and a minute for another.
    """

    def __init__(self, places: int, seconds: float, waiting_for: str) -> None:
        self.waiting = 0
        self.held: dict[Place, float] = {}  # Oldest first.
        self._places, self._seconds = places, seconds
        self._refusal = f"the service is busy: too many inputs are waiting for {waiting_for}"

    def check(self, ahead: int = 0, seconds_each: float = 0) -> None:
        """`ahead` are about to take a place. With `seconds_each`, it also refuses a wait that it can foresee."""
        waiting = self.waiting + ahead
        waited = time.monotonic() - next(iter(self.held.values())) if self.held else 0
        if waiting >= self._places or max(waited, waiting * seconds_each) > self._seconds:
            raise UnavailableError(self._refusal)

    def place(self, inputs: int = 1) -> "Place":
        self.check()
        return Place(self, inputs)


class Place:
    """Held for as long as its `with` lasts."""

    __slots__ = ("_admission", "_inputs")

    def __init__(self, admission: Admission, inputs: int) -> None:
        self._admission, self._inputs = admission, inputs

    def __enter__(self) -> None:
        self._admission.waiting += self._inputs
        self._admission.held[self] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._admission.waiting -= self._inputs
        del self._admission.held[self]
