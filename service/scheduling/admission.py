"""A bound on the inputs that wait for something, so that overload is refused rather than queued without end."""

import time

from service.errors import UnavailableError


class Admission:
    """A count of waiting inputs, which refuses more while `places` wait or the oldest has waited `seconds`.

    A count alone suits no two models: a thousand inputs are a blink for one, and a minute for another.
    """

    def __init__(self, places: int, seconds: float, waiting_for: str) -> None:
        self.waiting = 0
        self.held: dict[Reservation, float] = {}  # Oldest first.
        self._places, self._seconds = places, seconds
        self._refusal = f"the service is busy: too many inputs are waiting for {waiting_for}"

    def check(self, ahead: int = 0, seconds_each: float = 0) -> None:
        """Refuses an overload, counting `ahead` more inputs. With `seconds_each`, it also refuses a foreseen wait."""
        waiting = self.waiting + ahead
        waited = time.monotonic() - next(iter(self.held.values())) if self.held else 0
        if waiting >= self._places or max(waited, waiting * seconds_each) > self._seconds:
            raise UnavailableError(self._refusal)

    def place(self, inputs: int = 1) -> "Reservation":
        self.check()
        return Reservation(self, inputs)


class Reservation:
    """The places of some waiting inputs, held for as long as a `with` lasts."""

    __slots__ = ("_admission", "_inputs")

    def __init__(self, admission: Admission, inputs: int) -> None:
        self._admission, self._inputs = admission, inputs

    def __enter__(self) -> None:
        self._admission.waiting += self._inputs
        self._admission.held[self] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._admission.waiting -= self._inputs
        del self._admission.held[self]
