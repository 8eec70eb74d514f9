"""A name's promoted version, followed while the service runs."""

import logging
import time

from model_store.errors import DeferralError
from model_store.store import Store, parse_reference
from service.compatibility import interface_difference
from service.scoring import Scorer
from service.settings import Settings

log = logging.getLogger(__name__)

# A version that failed may have been caught half-copied, so it is tried again.
_RETRY_SECONDS = 30


class Following:
    """`scorer` changes only to one that is already warm. A request that holds the old one finishes on it."""

    def __init__(self, reference: str, settings: Settings, stage: str = "score") -> None:
        self._store, self._settings, self._stage = Store(settings.store), settings, stage
        self._name, self._pinned = parse_reference(reference)
        self.scorer = Scorer(self._store.open(reference), settings, stage)
        self.warning: str | None = None
        self._failed: tuple[int | None, float] = (None, 0)

    def refresh(self) -> None:
        if self._pinned:
            return
        serving, version = self.scorer.bundle, None
        try:
            version = self._store.promoted(self._name)
            if version == self._failed[0] and time.monotonic() < self._failed[1]:
                return
            if version != serving.version:
                self._switch_to(version)
            self.warning, self._failed = None, (None, 0)
        except (DeferralError, OSError) as error:
            warning = f"{serving.reference} goes on serving, since the promoted version can't: {error}"
            if warning != self.warning:
                log.error(warning)
            self.warning, self._failed = warning, (version, time.monotonic() + _RETRY_SECONDS)

    def _switch_to(self, version: int) -> None:
        bundle = self._store.open(f"{self._name}@{version}")
        if difference := interface_difference(self.scorer.bundle, bundle):
            raise DeferralError(f"{bundle.reference} answers other requests: {difference}")
        self.scorer = Scorer(bundle, self._settings, self._stage)
        log.info("now serving %s", bundle.reference)
