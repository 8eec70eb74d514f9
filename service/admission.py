"""A bound on the inputs that wait for something, so that overload is refused rather than queued without end."""

from service.errors import UnavailableError


class Admission:
    """Each input holds a place for as long as it is inside `with`."""

    def __init__(self, places: int, waiting_for: str) -> None:
        self._free = places
        self._refusal = f"the service is busy: too many inputs are waiting for {waiting_for}"

    def __enter__(self) -> None:
        if self._free == 0:
            raise UnavailableError(self._refusal)
        self._free -= 1

    def __exit__(self, *_: object) -> None:
        self._free += 1
