"""What a process that refits again and again keeps between rounds: its encoders, their graphs, and embeddings."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

from training.data.cache import RowCache

_Value = TypeVar("_Value")


class RoundMemory:
    """The values that the last round used. A case's embedding lasts only as long as the case."""

    def __init__(self) -> None:
        self.case_ids: Sequence[str] = ()
        self._values: dict[Hashable, object] = {}
        self._used: set[Hashable] = set()
        self._digests: dict[RowCache, dict[str, bytes]] = {}  # Of each case's input, by its id.

    @contextmanager
    def for_round(self, case_ids: Sequence[str]) -> Iterator[None]:
        """Lets the fits in the block share what earlier rounds made. Their data must end with these cases."""
        self.case_ids, self._used, token = case_ids, set(), _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            if self._used:  # A round that stopped early says nothing of what the next will need.
                self._values = {key: self._values[key] for key in self._used}
            self._digests = {cache: its for cache, its in self._digests.items() if cache in self._values.values()}
            self._forget_others(set(case_ids))

    def keep_only(self, case_ids: Collection[str]) -> None:
        if len(case_ids) < len(self.case_ids):
            self.case_ids = [each for each in self.case_ids if each in case_ids]
            self._forget_others(case_ids)

    def _forget_others(self, case_ids: Collection[str]) -> None:
        for cache, digests in self._digests.items():
            self._digests[cache] = left = {each: digest for each, digest in digests.items() if each in case_ids}
            cache.keep_temporary(set(left.values()))


_current: ContextVar[RoundMemory | None] = ContextVar("kept", default=None)


def kept(key: Hashable, make: Callable[[], _Value]) -> _Value:
    """Returns what `make` gives, which within a round is made only if no earlier one has. Nothing may change it."""
    if (memory := _current.get()) is None:
        return make()
    if key not in memory._values:
        memory._values[key] = make()
    memory._used.add(key)
    return cast(_Value, memory._values[key])


def kept_rows(key_parts: Sequence[str], digests: Sequence[bytes]) -> RowCache:
    """Returns a cache of embeddings, for a data set whose rows have these digests."""
    cache = kept(("rows", *key_parts), lambda: RowCache(key_parts))
    if memory := _current.get():
        by_id = zip(reversed(memory.case_ids), reversed(digests), strict=False)
        memory._digests.setdefault(cache, {}).update(by_id)
    return cache
