"""A name's promoted version, followed while the service runs."""

import logging
import time
from contextlib import suppress
from itertools import takewhile

from model_store.bundle import Bundle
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

    def __init__(self, reference: str, first: Bundle, settings: Settings, stage: str = "score") -> None:
        """`first` is what the reference meant when the service started."""
        self._store, self._settings, self._stage = Store(settings.store), settings, stage
        self._first, self._pinned = first, parse_reference(reference)[1]
        self.scorer = self._promoted_since_start() or Scorer(first, settings, stage)
        self.warning: str | None = None
        self._failed: tuple[int | None, float] = (None, 0)

    async def check(self) -> None:
        await self.scorer.check()

    def refresh(self) -> None:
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
        """The last that works, which is where the others are when this worker replaces one that died."""
        with suppress(DeferralError, OSError):
            promotions = [] if self._pinned else self._store.promotions(self._first.name)
            for version in takewhile(lambda each: each != self._first.version, reversed(promotions)):
                with suppress(DeferralError):
                    return self._load(version)
        return None

    def _load(self, version: int) -> Scorer:
        bundle = self._store.open(f"{self._first.name}@{version}")
        if difference := interface_difference(self._first, bundle):
            raise DeferralError(f"{bundle.reference} answers other requests: {difference}")
        return Scorer(bundle, self._settings, self._stage)
