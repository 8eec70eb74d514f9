"""What a version has learnt from, what a rollback sets aside, and which old refits can go."""

from collections.abc import Collection

from pydantic import BaseModel, JsonValue

from model_store.bundle import Bundle, peek_manifest
from model_store.changes import Interface
from model_store.store import Store
from service.scheduling.clock import from_datetime

_IN_RECIPE = "learnt"
_ROLLBACKS_KEPT = 3


class Learnt(BaseModel, frozen=True):
    """The answers behind a version, by the times at which they were given."""

    until: int  # Later answers are new to it.
    set_aside: tuple[tuple[int, int], ...] = ()  # Periods that rollbacks undid.
    by_service: bool = False  # Then nobody published it, and it is deleted once it is old.

    def is_set_aside(self, moment: int) -> bool:
        return any(start < moment <= end for start, end in self.set_aside)

    @property
    def notes(self) -> dict[str, JsonValue]:
        return {_IN_RECIPE: self.model_dump(mode="json")}


def learnt_by(store: Store, promoted: Bundle) -> Learnt:
    """Returns what the next round starts from.

    A rollback says that the answers since the restored version's fit made a worse one, and nothing says which did. So
    all of them up to the rollback are set aside, and later refits inherit that. Nothing is written: promoting the
    rejected version again brings its answers back.
    """
    manifest = promoted.manifest
    learnt = Learnt.model_validate(manifest.recipe.get(_IN_RECIPE, {"until": from_datetime(manifest.created_at)}))
    if not store.rejected(promoted.name):
        return learnt
    undone = learnt.until, max(learnt.until, from_datetime(store.promoted_at(promoted.name)))
    return Learnt(until=undone[1], set_aside=(*learnt.set_aside, undone))


def delete_old_refits(store: Store, name: str, in_use: Collection[int]) -> None:
    """Deletes the service's own refits, but for those `in_use` and those that a rollback or an old caller may need."""
    promotions = store.promotions(name)
    # Requests and labels are accepted as long as a version that took them is in the store.
    newest_by_interface: dict[Interface, int] = {its: version for version, its in store.interfaces(name).items()}
    kept = {*in_use, *promotions[-1 - _ROLLBACKS_KEPT :], *newest_by_interface.values()}
    for version in store.versions(name)[1:-1]:
        manifest = None if version in kept else peek_manifest(store.root / name / str(version))
        if manifest and _IN_RECIPE in manifest.recipe and Learnt.model_validate(manifest.recipe[_IN_RECIPE]).by_service:
            store.delete(name, version)
