"""Which old refits can go."""

from collections.abc import Collection

from model_store.bundle import peek_manifest
from model_store.changes import Interface
from model_store.rollbacks import Learnt
from model_store.store import Store

_EARLIER_KEPT, _ROLLED_BACK_KEPT = 3, 5


def delete_old_refits(store: Store, name: str, in_use: Collection[int]) -> None:
    """Deletes the service's own refits, but for those `in_use` and those that a rollback or an old caller may need."""
    # Requests and labels are accepted as long as a version that took them is in the store.
    newest_by_interface: dict[Interface, int] = {its: version for version, its in store.interfaces(name).items()}
    # Promoting one of these is the way to get its answers back.
    rolled_back = [each.left for each in store.rollbacks(name)[-_ROLLED_BACK_KEPT:]]
    kept = {*in_use, *store.promotions(name)[-1 - _EARLIER_KEPT :], *rolled_back, *newest_by_interface.values()}
    for version in store.versions(name)[1:-1]:
        manifest = None if version in kept else peek_manifest(store.root / name / str(version))
        if manifest and Learnt.of(manifest).by_service:
            store.delete(name, version)
