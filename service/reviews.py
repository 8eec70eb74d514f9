"""What a reviewer does: claim a case under a lease, and answer it."""

import secrets
from typing import NamedTuple

from service import metrics
from service.clock import SECOND
from service.decision import Decision
from service.errors import ConflictError
from service.ledger import Ledger, cases, decisions


class Claim(NamedTuple):
    id: str
    lease: str
    expires_at: int


class Reviews:
    def __init__(self, ledger: Ledger, lease_seconds: float) -> None:
        self._ledger = ledger
        self._lease_length = round(lease_seconds * SECOND)

    def claim(self, reviewer: str, only: str | None = None) -> Claim | None:
        with self._ledger.write() as transaction:
            case = cases.next_free(transaction, only)
            if case is None:
                return None
            claim = Claim(case.id, secrets.token_hex(16), transaction.now + self._lease_length)
            cases.set_lease(transaction, case.id, claim.lease, reviewer, claim.expires_at)
        return claim

    def answer(self, case_id: str, lease: str, label: str) -> Decision:
        """A lease that ran out still counts until another replaces it: a slow answer is better than none."""
        with self._ledger.write() as transaction:
            case = cases.get(transaction, case_id)
            if case.lease != lease:
                raise ConflictError("this lease no longer holds the case: another has replaced it")
            decision = decisions.get(transaction, case_id)
            if case.closed_at is not None:
                if decision.label != label:
                    raise ConflictError("the case already has another answer")
                return decision
            cases.close(transaction, case_id)
            decision = decisions.update(transaction, decision, decision.answered(label, transaction.now, case.reviewer))
        metrics.REVIEW_SECONDS.observe((transaction.now - case.opened_at) / SECOND)
        return decision
