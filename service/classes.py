"""A bundle's classes, found from the ways in which people and programs spell them."""

from collections.abc import Sequence

from model_store.spelling import fold
from service.errors import InvalidError

_SHOWN = 20


class Classes:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = {fold(name): name for name in names}

    def named(self, label: str | int) -> str:
        try:
            return self._names[fold(str(label))]
        except KeyError:
            known = ", ".join(self._names.values()) if len(self._names) <= _SHOWN else "GET /model lists them"
            raise InvalidError(f"the label is not one of the model's classes: {known}") from None
