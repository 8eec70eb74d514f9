"""A name's promoted version, followed while the service runs."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import takewhile

import numpy as np

from model_store.bundle import Bundle, peek_manifest
from model_store.changes import Interface, compare, tolerance
from model_store.errors import DeferralError
from model_store.inputs import KINDS
from model_store.inputs.kind import FeatureTolerance
from model_store.manifest import Task
from model_store.runtime.text_batches import holds_texts
from model_store.spelling import fold, quoted
from model_store.store import Store, parse_reference
from service.models.lineage import ClassNames, Lineage
from service.models.pace import RuntimeOptions
from service.models.scoring import Scorer

log = logging.getLogger(__name__)

# A version that failed may have been caught half-copied, so it is tried again.
_RETRY_SECONDS = 30
_BUNDLES_HELD = 3


class ServedModel:
    """The version of a model that a worker serves, which follows the store's promotions.

    `scorer` changes only to one that is already warm. A request that holds the old one finishes on it.
    """

    def __init__(
        self,
        store: Store,
        reference: str,
        first: Bundle,
        compute: RuntimeOptions,
        stage: str,
        vet: Callable[[Bundle], object] = lambda _: None,
    ) -> None:
        """Starts from `first`, which is what the reference meant when the service started.

        `stage` labels its time in the metrics. `vet` raises a DeferralError for a later version that mustn't be served.
        """
        self._vet, self._bundles = vet, {first.version: first}
        self._store, self._compute, self._stage = store, compute, stage
        self._first, self._pinned = first, parse_reference(reference)[1]
        self.name, self.input_kind = first.name, KINDS[first.manifest.input.kind]
        self.lineage = Lineage(store, first)
        self._served: set[int] = set()
        self._lineages = [self.lineage]
        self.scorer = self._promoted_since_start() or self._scorer(first)
        self.warning: str | None = None
        self.costs_warning: str | None = None
        self._failed: tuple[int | None, float] = (None, 0)
        self._refreshing = threading.Lock()

    @property
    def bundle(self) -> Bundle:
        return self.scorer.bundle

    @property
    def classes(self) -> ClassNames:
        """The classes that an answer or a truth may name: the served version's, and then the rest of its lineage's."""
        return _class_names(self.bundle.manifest.classes, self.bundle.manifest.task, self.lineage.last.related)

    def named(self, label: str | int, version: int | None) -> str:
        """Returns the class that a label means, for a decision that `version` made."""
        self.lineage.latest()
        return ClassNames(self.classes.every, () if version is None else self.classes_of(version)).named(label)

    def classes_of(self, version: int) -> tuple[str, ...]:
        """Returns a version's classes, or none for a version that is gone."""
        if bundle := self._bundles.get(version):
            return bundle.manifest.classes
        found = self.lineage.last.promoted.get(version) or peek_manifest(self._first.path.with_name(str(version)))
        return found.classes if found else ()

    def tolerance(self, own: Interface) -> FeatureTolerance:
        return _tolerance(own, tuple(each for lineage in self._lineages for each in lineage.latest().related))

    def read_requests_of(self, other: "ServedModel") -> None:
        """Accepts whatever requests the `other` does, since an expert is sent whatever the served model has taken."""
        self._lineages.append(other.lineage)

    def bundle_of(self, version: int) -> Bundle:
        """Returns any version's bundle. A decision outlives a promotion, and goes on under the version that made it."""
        if version == self.bundle.version:
            return self.bundle
        return self._bundles.get(version) or self._store.open(f"{self.name}@{version}")

    async def check(self) -> None:
        await self.scorer.check()

    def refresh(self) -> None:
        with self._refreshing:  # A proxy's request may ask for it while upkeep does.
            self._follow_promotion()

    def _follow_promotion(self) -> None:
        self.lineage.survey()
        if self._pinned:
            return
        serving, version = self.scorer.bundle, None
        try:
            version = self._store.promoted(serving.name)
            if version == self._failed[0] and time.monotonic() < self._failed[1]:
                return
            if version != serving.version:
                self.scorer = self._load(version)
                log.info("now serving %s", self.scorer.bundle.reference)
            self.warning, self._failed = None, (None, 0)
        except (DeferralError, OSError) as error:
            warning = f"{serving.reference} goes on serving, since the promoted version can't: {error}"
            if warning != self.warning:
                log.error(warning)
            self.warning, self._failed = warning, (version, time.monotonic() + _RETRY_SECONDS)

    def _promoted_since_start(self) -> Scorer | None:
        """Loads the last promotion that works, which is where the other workers are when this one replaces another."""
        with suppress(DeferralError, OSError):
            promotions = [] if self._pinned else self._store.promotions(self._first.name)
            for version in takewhile(lambda each: each != self._first.version, reversed(promotions)):
                with suppress(DeferralError):
                    return self._load(version)
        return None

    def _load(self, version: int) -> Scorer:
        bundle = self._store.open(f"{self._first.name}@{version}")
        if obstacle := compare(self._first.manifest, bundle.manifest, self.lineage.survey().promoted.values()).obstacle:
            raise DeferralError(f"{bundle.reference} needs a restart, since {obstacle}")
        self._vet(bundle)
        # A request may still hold the one before. It is replaced whole, since requests read it on several threads.
        others = [each for each in self._bundles.items() if each[0] != version]
        self._bundles = dict([*others[1 - _BUNDLES_HELD :], (version, bundle)])
        scorer = self._scorer(bundle)
        if version > self._first.version and version not in self._served:  # Nothing stands in a rollback's way.
            _require_gaps_work(scorer, self.tolerance(Interface.of(bundle.manifest)).optional)
        self._served.add(version)
        return scorer

    def _scorer(self, bundle: Bundle) -> Scorer:
        scorer = Scorer(bundle, self._compute, self._stage)
        scorer.spec = scorer.spec.with_tolerance(partial(self.tolerance, Interface.of(bundle.manifest)))
        return scorer


@lru_cache(8)
def _class_names(own: tuple[str, ...], task: Task | None, related: tuple[Interface, ...]) -> ClassNames:
    return ClassNames(own, (name for each in related if each.task == task for name in each.classes))


_tolerance = lru_cache(8)(tolerance)


def _require_gaps_work(scorer: Scorer, optional: frozenset[str]) -> None:
    """Raises if the model can't take a gap, as a wrapped one may not.

    It would fail every caller who doesn't yet send the feature.
    """
    columns, tensor = [each.name for each in scorer.spec.features for _ in each.fields], scorer.spec.blank()
    gaps = [index for index, name in enumerate(columns) if fold(name) in optional]
    if not gaps or holds_texts(tensor[None]):  # No wrapped model takes texts beside fields.
        return
    tensor[gaps] = np.nan
    with suppress(Exception):
        scores = scorer.runtime.score(tensor[None])
        if np.isfinite(scores.probabilities).all() and np.isfinite(scores.gain).all():
            return
    names = quoted(dict.fromkeys(columns[index] for index in gaps))
    raise DeferralError(f"{scorer.bundle.reference} can't score a request without {names}; restart once all send it")
