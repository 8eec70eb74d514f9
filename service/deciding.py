"""Turns scores into decisions and records them, a batch to a transaction."""

from typing import NamedTuple

from model_store.inputs import RawInput
from model_store.rule import defers
from service import metrics
from service.clock import MINUTE
from service.decision import Decision, Score, new_id
from service.experts.protocol import Expert, Handover
from service.ledger import Ledger, Transaction, cases, decisions, inputs, policies
from service.policy import PolicyVersion

# A consultation that is still open by then was lost with its worker.
_ABANDONED_AFTER = 10 * MINUTE


class Question(NamedTuple):
    raw: RawInput
    score: Score
    c0: float | None = None


class Decider:
    """The policy is read inside the transaction, so a change holds on every worker from the moment it commits."""

    def __init__(self, ledger: Ledger, expert: Expert) -> None:
        self._ledger = ledger
        self._expert = expert

    def decide(self, questions: list[Question]) -> list[Decision]:
        with metrics.LEDGER_SECONDS.time(), self._ledger.write() as transaction:
            current = policies.current(transaction)
            made = [self._decision(question, current, transaction.now) for question in questions]
            decisions.insert(transaction, made)
            if self._expert.handover is Handover.QUEUE:
                _open_cases(transaction, questions, made)
        return made

    def _decision(self, question: Question, current: PolicyVersion, now: int) -> Decision:
        score, handover = question.score, self._expert.handover
        c0 = current.policy.c0 if question.c0 is None else question.c0
        deferred = bool(defers(score.gain, c0))
        return Decision(
            id=new_id(now),
            created_at=now,
            decision="defer" if deferred else "predict",
            status=("unanswered" if handover is Handover.CALLER else "pending") if deferred else "answered",
            reason="gain_above_threshold" if deferred else "gain_below_threshold",
            label=None if deferred else score.label,
            answered_by=None if deferred else "model",
            answered_at=None if deferred else now,
            deadline=now + _ABANDONED_AFTER if deferred and handover is Handover.IN_REPLY else None,
            model_version=score.model_version,
            model_label=score.label,
            confidence=score.confidence,
            expert_accuracy=score.expert_accuracy,
            gain=score.gain,
            c0=c0,
            threshold=c0,
            policy_version=current.version,
            expert_kind=self._expert.kind,
            expert_name=self._expert.name,
        )


def _open_cases(transaction: Transaction, questions: list[Question], made: list[Decision]) -> None:
    waiting = [
        (question, decision) for question, decision in zip(questions, made, strict=True) if decision.awaits_expert
    ]
    cases.open_for(transaction, [decision for _, decision in waiting])
    inputs.insert(transaction, {decision.id: question.raw for question, decision in waiting})
