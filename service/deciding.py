"""Turns scores into decisions and records them, a batch to a transaction."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import orjson

from model_store.inputs import RawInput
from model_store.rule import defers
from service import metrics
from service.decision import Decision, Score, new_id
from service.errors import InvalidError
from service.experts.protocol import Expert, Handover
from service.ledger import Ledger, Transaction, decisions, policies
from service.queue import Queue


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
    """The policy is read inside the transaction, so a change holds on every worker from the moment it commits."""

    def __init__(self, ledger: Ledger, expert: Expert, queue: Queue) -> None:
        self.ledger = ledger
        self.expert = expert
        self.queue = queue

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
        now = self._transaction.now
        c0 = self._current.policy.c0 if question.c0 is None else question.c0
        decision = Decision(
            id=new_id(now),
            created_at=now,
            client=question.client,
            idempotency_key=question.idempotency_key,
            fingerprint=fingerprint,
            decision="predict",
            status="answered",
            reason="gain_below_threshold",
            label=score.label,
            answered_by="model",
            answered_at=now,
            model_version=score.model_version,
            model_label=score.label,
            confidence=score.confidence,
            expert_accuracy=score.expert_accuracy,
            gain=score.gain,
            c0=c0,
            threshold=c0,
            policy_version=self._current.version,
            expert_kind=self._expert.kind,
            expert_name=self._expert.name,
        )
        if defers(score.gain, c0):
            decision = self._handed_over(decision)
        self._made.append((decision, question.raw))
        return decision

    def _handed_over(self, decision: Decision) -> Decision:
        now = self._transaction.now
        if self._expert.handover is Handover.CALLER:
            return replace(decision.deferred(None), status="unanswered")
        if self._expert.handover is Handover.IN_REPLY:
            return decision.deferred(now + self._expert.abandoned_after)
        if self._room < 1:
            return decision.deferred(None).given_up("queue_full", now)
        self._room -= 1
        return decision.deferred(self._queue.deadline(now))
