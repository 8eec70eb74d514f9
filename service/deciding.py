"""Turns scores into decisions and records them, a batch to a transaction."""

import hashlib
import random
from dataclasses import replace
from typing import NamedTuple

import orjson

from model_store.inputs import RawInput
from service import metrics
from service.budget import audit_chance
from service.decision import Decision, Score, new_id
from service.errors import InvalidError
from service.experts.protocol import Expert, Handover
from service.governor import WINDOW, Governor
from service.ledger import Ledger, Transaction, decisions, policies
from service.present import allowance
from service.queue import Queue

MAX_COMMIT = 256
# Inputs may have to be hashed and stored.
_QUICK_BYTES = 2**20


class Question(NamedTuple):
    raw: RawInput
    c0: float | None = None
    client: str = ""  # The name on the caller's key.
    idempotency_key: str | None = None

    def fingerprint(self) -> str:
        """Of the content, so that a retry counts as the same whichever way it is encoded."""
        content = self.raw if isinstance(self.raw, bytes) else orjson.dumps(self.raw, option=orjson.OPT_SORT_KEYS)
        digest = hashlib.sha256(f"{self.c0}\n".encode())
        digest.update(content)
        return digest.hexdigest()


class Outcome(NamedTuple):
    decision: Decision
    replayed: bool = False


class Decider:
    """The policy and the budget are read inside the transaction that records the decisions.

    So a change holds on every worker from the moment it commits, and no number of workers can overshoot a cap.
    """

    def __init__(self, ledger: Ledger, expert: Expert, queue: Queue) -> None:
        self.ledger = ledger
        self.expert = expert
        self.queue = queue
        self._governor: Governor | None = None

    def governor(self, transaction: Transaction) -> Governor:
        """Made on first use, since a worker that replaces another must start while the database is away too."""
        if self._governor is None:
            self._governor = Governor(each.gain for each in decisions.recent(transaction, WINDOW))
        return self._governor

    def is_quick(self, scored: list[tuple[Question, Score]]) -> bool:
        size = sum(len(question.raw) for question, _ in scored)
        return size <= _QUICK_BYTES and self.ledger.would_write_quickly()

    def decide(self, scored: list[tuple[Question, Score]]) -> list[Outcome | Exception]:
        fingerprints = [question.idempotency_key and question.fingerprint() for question, _ in scored]
        with metrics.LEDGER_SECONDS.time(), self.ledger.write() as transaction:
            batch = _Batch(self, transaction)
            outcomes = [batch.add(*each, fingerprint) for each, fingerprint in zip(scored, fingerprints, strict=True)]
            batch.record()
        return outcomes


class _Batch:
    def __init__(self, decider: Decider, transaction: Transaction) -> None:
        self._transaction, self._expert, self._queue = transaction, decider.expert, decider.queue
        self._current = policies.current(transaction)
        self._room = self._queue.room(transaction)
        self._governor = decider.governor(transaction)
        cap = self._current.policy.max_consultations
        self._allowance = allowance(transaction, cap) if cap else None
        self._made: list[tuple[Decision, RawInput]] = []
        self._keyed: dict[tuple[str, str], Decision] = {}

    def add(self, question: Question, score: Score, fingerprint: str | None) -> Outcome | Exception:
        if question.idempotency_key is None:
            return Outcome(self._new(question, score, None))
        key = (question.client, question.idempotency_key)
        earlier = self._keyed.get(key) or decisions.by_idempotency_key(self._transaction, *key)
        if earlier is None:
            self._keyed[key] = self._new(question, score, fingerprint)
            return Outcome(self._keyed[key])
        if earlier.fingerprint != fingerprint:
            return InvalidError("this Idempotency-Key was already used, with another input or c0")
        return Outcome(earlier, replayed=True)

    def record(self) -> None:
        decisions.insert(self._transaction, [decision for decision, _ in self._made])
        self._queue.open(self._transaction, [(decision, raw) for decision, raw in self._made if decision.has_open_case])

    def _new(self, question: Question, score: Score, fingerprint: str | None) -> Decision:
        now, policy = self._transaction.now, self._current.policy
        c0 = policy.c0 if question.c0 is None else question.c0
        ruling = self._governor.rule(score.gain, c0, policy.max_deferral_rate, self._allowance)
        audit_probability = 0.0 if ruling.deferred else self._audit_probability()
        decision = Decision(
            id=new_id(now),
            created_at=now,
            client=question.client,
            idempotency_key=question.idempotency_key,
            fingerprint=fingerprint,
            decision="predict",
            status="answered",
            reason=ruling.reason,
            label=score.label,
            answered_by="model",
            answered_at=now,
            model_version=score.model_version,
            model_label=score.label,
            confidence=score.confidence,
            expert_accuracy=score.expert_accuracy,
            gain=score.gain,
            c0=c0,
            threshold=ruling.threshold,
            price=policy.price,
            audit_probability=audit_probability,
            policy_version=self._current.version,
            expert_kind=self._expert.kind,
            expert_name=self._expert.name,
        )
        if ruling.deferred:
            decision = self._handed_over(decision)
        elif audit_probability and random.random() < audit_probability:
            decision = replace(decision, audit="pending", deadline=self._deadline())
        self._room -= decision.has_open_case
        if self._allowance and (decision.awaits_expert or decision.charged):
            self._allowance.used += 1
        self._made.append((decision, question.raw))
        return decision

    def _audit_probability(self) -> float:
        rate = self._current.policy.audit_rate
        if not rate or self._expert.handover is Handover.CALLER or self._queue_is_full():
            return 0.0
        return audit_chance(rate, self._allowance)

    def _handed_over(self, decision: Decision) -> Decision:
        if self._expert.handover is Handover.CALLER:
            return replace(decision.deferred(None), status="unanswered")
        if self._queue_is_full():
            return decision.deferred(None).given_up("queue_full", self._transaction.now)
        return decision.deferred(self._deadline())

    def _queue_is_full(self) -> bool:
        return self._expert.handover is Handover.QUEUE and self._room < 1

    def _deadline(self) -> int | None:
        now = self._transaction.now
        return (
            self._queue.deadline(now) if self._expert.handover is Handover.QUEUE else now + self._expert.abandoned_after
        )
