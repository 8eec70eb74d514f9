"""The versions that a service may go between, whose requests and labels it all takes.

They come from the store, and not from what this worker has served, so replicas agree and a restart changes nothing.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from model_store.bundle import Bundle
from model_store.changes import Interface, lineage
from model_store.errors import DeferralError
from model_store.spelling import fold
from model_store.store import Store
from service.errors import InvalidError

_SHOWN = 20


class ClassNames:
    """Finds a class from the ways in which people and programs spell it.

    The `others` are other versions' classes. Where they overlap, the spelling is that of `names`.
    """

    def __init__(self, names: Sequence[str], others: Iterable[str] = ()) -> None:
        self._names = {fold(name): name for name in names}
        for name in others:
            self._names.setdefault(fold(name), name)
        self.every = tuple(self._names.values())

    def find(self, label: str | int) -> str | None:
        return self._names.get(fold(str(label)))

    def named(self, label: str | int) -> str:
        if (found := self.find(label)) is None:
            known = ", ".join(self.every) if len(self.every) <= _SHOWN else "GET /model lists them"
            raise InvalidError(f"the label is not one of the model's classes: {known}")
        return found


class KnownVersions(NamedTuple):
    """A name's promoted versions at one moment, and those that are related to the one first served."""

    stamp: object
    promoted: dict[int, Interface]
    related: tuple[Interface, ...]


class Lineage:
    """Keeps a name's `KnownVersions` up to date with the store."""

    def __init__(self, store: Store, first: Bundle) -> None:
        self._store, self._name, self._own = store, first.name, Interface.of(first.manifest)
        # Replaced whole, since requests read it on several threads.
        self.last = KnownVersions(None, {}, (self._own,))
        self.survey()

    def survey(self) -> KnownVersions:
        with suppress(DeferralError, OSError):
            stamp, known = self._store.promotion_stamp(self._name), self.last.promoted
            found = self._store.interfaces(self._name, skipping=known)
            alike = {each: each for each in known.values()} if found else {}  # Hundreds of refits may share one.
            promoted = known | {version: alike.get(its, its) for version, its in found.items()}
            same = len(promoted) == len(known)
            related = self.last.related if same else tuple(lineage(self._own, promoted.values()))
            self.last = KnownVersions(stamp, promoted, related)
        return self.last

    def latest(self) -> KnownVersions:
        """Returns the versions as they are now, since a caller may have heard of a promotion before this worker has."""
        return self.last if self._store.promotion_stamp(self._name) == self.last.stamp else self.survey()
