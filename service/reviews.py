"""What a reviewer does. Each step can be sent again, since a reply may be lost on its way back."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from service import metrics
from service.clock import SECOND
from service.decision import Decision
from service.errors import ConflictError, ForbiddenError
from service.ledger import Ledger, Transaction, actions, cases, decisions, inputs
from service.ledger.cases import Case
from service.queue import Queue
from service.settings import Settings


class Hold(NamedTuple):
    """A reviewer's claim to a case. `reviewer` is known only from a key."""

    case_id: str
    lease: str
    reviewer: str | None = None


class Claim(NamedTuple):
    case: Case
    input_kind: str
    model_label: str | None


class Ended(NamedTuple):
    decision: Decision
    at: int  # An audited decision keeps the time of the model's answer, so this can't be read from it.


class Reviews:
    def __init__(self, ledger: Ledger, queue: Queue, settings: Settings) -> None:
        self._ledger = ledger
        self._queue = queue
        self._settings = settings
        self._lease_length = round(settings.lease_seconds * SECOND)

    def claim(self, reviewer: str, *, only: str | None = None, skipped: bool = False) -> Claim | None:
        with self._ledger.write() as transaction:
            case = cases.next_free(transaction, self._settings.queue_order, None if skipped else reviewer, only)
            if case is None:
                return None
            expires_at = transaction.now + self._lease_length
            case = replace(case, lease=secrets.token_hex(16), reviewer=reviewer, lease_expires_at=expires_at)
            cases.save_lease(transaction, case)
            label = decisions.get(transaction, case.id).model_label if self._settings.show_model_label else None
            return Claim(case, inputs.kind(transaction, case.id), label)

    def renew(self, hold: Hold) -> int:
        with self._holding(hold) as (transaction, case):
            _require_open(case)
            if not case.lease_expires_at:
                raise ConflictError("this lease doesn't hold the case: it was handed back")
            case = replace(case, lease_expires_at=transaction.now + self._lease_length)
            cases.save_lease(transaction, case)
        return case.lease_expires_at

    def release(self, hold: Hold) -> None:
        with self._holding(hold) as (transaction, case):
            _require_open(case)
            cases.save_lease(transaction, replace(case, lease_expires_at=0))

    def skip(self, hold: Hold) -> None:
        with self._holding(hold) as (transaction, case):
            _require_open(case)
            if case.lease_expires_at:
                cases.save_lease(transaction, replace(case, lease_expires_at=0))
                actions.add(transaction, case.id, "skipped", case.reviewer)

    def answer(self, hold: Hold, label: str) -> Ended:
        with self._holding(hold) as (transaction, case):
            decision = decisions.get(transaction, case.id)
            if case.closed_at is not None:
                if _require_answered(decision) != label:
                    raise ConflictError("the case already has another answer; change it through /correct")
                return _as_it_ended(transaction, decision)
            ended = self._record_answer(transaction, case, decision, "answered", label)
        metrics.REVIEW_SECONDS.observe((transaction.now - case.opened_at) / SECOND)
        return ended

    def correct(self, hold: Hold, label: str) -> Ended:
        with self._holding(hold) as (transaction, case):
            decision = decisions.get(transaction, case.id)
            if case.closed_at is None:
                raise ConflictError("the case has no answer to correct yet")
            if _require_answered(decision) == label:
                return _as_it_ended(transaction, decision)
            return self._record_answer(transaction, case, decision, "corrected", label)

    def mark_unanswerable(self, hold: Hold) -> Ended:
        with self._holding(hold) as (transaction, case):
            decision = decisions.get(transaction, case.id)
            if case.closed_at is not None and actions.history(transaction, case.id)[-1].action == "unanswerable":
                return _as_it_ended(transaction, decision)
            _require_open(case)
            actions.add(transaction, case.id, "unanswerable", case.reviewer)
            given_up = decision.given_up("unanswerable", transaction.now)
            return Ended(self._queue.settle(transaction, decision, given_up), transaction.now)

    def _record_answer(
        self, transaction: Transaction, case: Case, decision: Decision, action: actions.Kind, label: str
    ) -> Ended:
        actions.add(transaction, case.id, action, case.reviewer, label)
        answered = decision.answered(label, transaction.now, case.reviewer)
        return Ended(self._queue.settle(transaction, decision, answered), transaction.now)

    @contextmanager
    def _holding(self, hold: Hold) -> Iterator[tuple[Transaction, Case]]:
        """A lease that ran out still holds until another replaces it: a slow answer is better than none."""
        with self._ledger.write() as transaction:
            case = cases.get(transaction, hold.case_id)
            if case.lease != hold.lease:
                raise ConflictError("this lease doesn't hold the case: another has replaced it")
            if hold.reviewer not in (None, case.reviewer):
                raise ForbiddenError("this lease is another reviewer's")
            yield transaction, case


def _as_it_ended(transaction: Transaction, decision: Decision) -> Ended:
    return Ended(decision, actions.history(transaction, decision.id)[-1].at)


def _require_open(case: Case) -> None:
    if case.closed_at is not None:
        raise ConflictError("the case has already ended")


def _require_answered(decision: Decision) -> str:
    if decision.expert_label is None:
        raise ConflictError("the case has already ended with no answer: it expired or was marked unanswerable")
    return decision.expert_label
