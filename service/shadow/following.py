"""The shadow that the database names, followed while the service runs."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from model_store.bundle import Bundle, peek_manifest
from model_store.errors import DeferralError
from model_store.manifest import Manifest
from model_store.store import Store, parse_reference
from service.errors import UnavailableError
from service.ledger import Ledger, shadows
from service.ledger.shadows import ShadowChoice
from service.models.lineage import ClassNames
from service.models.promotions import ServedModel
from service.policy.policy import Policy
from service.policy.ranking import Ranker
from service.shadow.scoring import ShadowRequest, ShadowSetup
from service.shadow.trial import ShadowTrial


def check_candidate(candidate: Bundle, served: Bundle, experts: Sequence[str], policy: Policy) -> None:
    """Raises for a candidate that could score none of this service's requests. Its classes may differ."""
    theirs, ours = candidate.manifest.input.kind, served.manifest.input.kind
    if theirs != ours:
        raise DeferralError(f"{candidate.reference} takes the input kind {theirs}, and {served.reference} {ours}")
    if objection := Ranker(candidate, experts).objection(policy):
        raise DeferralError(objection)


class Shadow:
    def __init__(self, store: Path, model: ServedModel, experts: Sequence[str], ledger: Ledger, cpus: int) -> None:
        self.store, self.experts = Store(store), experts
        self._model, self._ledger, self._cpus = model, ledger, cpus
        self.trial: ShadowTrial | None = None
        self._ended: list[ShadowTrial] = []
        self._known = (0, True)
        self._changing, self._stepping = threading.Lock(), threading.Lock()
        with suppress(UnavailableError):
            self.refresh()

    def offer(self, version: int, requests: Sequence[ShadowRequest]) -> None:
        """Queues a version's requests for the candidate, which is all that a shadow adds to the path of a reply."""
        if (trial := self.trial) and trial.reference != f"{self._model.name}@{version}":
            trial.offer(requests)

    def manifest_of(self, reference: str) -> Manifest | None:
        """Returns a candidate's manifest, or None if its bundle is gone."""
        name, version = parse_reference(reference)
        return peek_manifest(self.store.root / name / str(version))

    def find_class(self, label: str | int, decision_id: str) -> str | None:
        """Returns the class that a label means to a candidate that has been the shadow since this decision."""
        with self._ledger.read() as transaction:
            references = shadows.since_decision(transaction, decision_id)
        manifests = filter(None, map(self.manifest_of, references))
        return ClassNames((), (name for each in manifests for name in each.classes)).find(label)

    def refresh(self) -> None:
        with self._ledger.read() as transaction:
            self.follow(shadows.newest(transaction))

    def follow(self, choice: ShadowChoice | None) -> None:
        with self._changing:
            # A read that began before a route's change may end after it.
            if choice is None or (stage := (choice.number, choice.cleared_at is not None)) <= self._known:
                return
            ended, self.trial, self._known = self.trial, None, stage
            if ended:
                self._ended.append(ended)
            if choice.cleared_at is None:
                setup = ShadowSetup(self.store.root, choice.reference, self._model.input_kind.name, self.experts)
                self.trial = ShadowTrial(choice.number, setup, self._model.lineage, self._ledger, self._cpus)

    async def step(self) -> None:
        if self.trial or self._ended:
            await asyncio.to_thread(self._step)

    async def close(self) -> None:
        if trial := self.trial:
            self.trial = None
            self._ended.append(trial)
        for each in self._ended.copy():
            each.interrupt()
        with suppress(UnavailableError):
            await self.step()

    def _step(self) -> None:
        with self._stepping:
            while self._ended:
                self._ended.pop().close()
            if trial := self.trial:
                trial.step(is_served=trial.reference == self._model.bundle.reference)
