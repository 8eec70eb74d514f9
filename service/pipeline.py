"""The path of one input: decode → batch → score → decide → ledger → expert → ledger → reply.

A deferral is recorded before its expert is called, so a crash in between leaves a trace that upkeep settles.
"""

import logging
import time

from model_store.inputs import RawInput
from service import metrics
from service.batching import Batcher
from service.deciding import Decider, Question
from service.decision import Decision
from service.experts.protocol import Expert, ExpertError
from service.ledger import Ledger, decisions
from service.scoring import Scored, Scorer

log = logging.getLogger(__name__)

_MAX_COMMIT = 256


class Pipeline:
    def __init__(self, scorer: Scorer, expert: Expert, ledger: Ledger) -> None:
        self.scorer = scorer
        self.expert = expert
        self._ledger = ledger
        self._deciding = Batcher(Decider(ledger, expert).decide, _MAX_COMMIT)
        self._settling = Batcher(self._settle, _MAX_COMMIT)

    async def predict(self, raw: RawInput, c0: float | None = None) -> Decision:
        started = time.perf_counter()
        scored = await self.scorer.score(raw)
        decision = await self._deciding.submit(Question(raw, scored.score, c0))
        if decision.awaits_expert:
            decision = await self._consult(decision, scored)
        metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
        return decision

    async def _consult(self, decision: Decision, scored: Scored) -> Decision:
        started = time.perf_counter()
        try:
            label = await self.expert.consult(scored)
            if label is None:
                return decision
        except ExpertError as error:
            log.warning("the expert failed on %s: %s", decision.id, error)
            metrics.EXPERT_FAILURES.inc()
            label = None
        metrics.EXPERT_SECONDS.observe(time.perf_counter() - started)
        return await self._settling.submit((decision.id, label))

    def _settle(self, answers: list[tuple[str, str | None]]) -> list[Decision]:
        settled = []
        with self._ledger.write() as transaction:
            for decision_id, label in answers:
                decision, now = decisions.get(transaction, decision_id), transaction.now
                if decision.awaits_expert:  # Upkeep may have given it up meanwhile.
                    after = decision.given_up("expert_failed", now) if label is None else decision.answered(label, now)
                    decision = decisions.update(transaction, decision, after)
                settled.append(decision)
        return settled
