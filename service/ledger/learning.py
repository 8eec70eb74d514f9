"""The lease that lets one replica refit, the record that it keeps, and what a round of learning reads."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from service.ledger.engines.driver import upsert
from service.ledger.tables import cases, decisions, inputs, learner
from service.ledger.transaction import Transaction


class LearnerLease(NamedTuple):
    holder: str
    expires_at: int
    record: str  # JSON. It outlives the lease, so that the next holder goes on from it.


def lease(transaction: Transaction) -> LearnerLease | None:
    """Returns the lease, which may have expired, or None if no service has ever learnt on this database."""
    row = transaction.connection.execute(sa.select(*learner.c[LearnerLease._fields])).first()
    return LearnerLease(*row) if row else None


def set_lease(transaction: Transaction, new: LearnerLease) -> None:
    """Replaces the lease. The transaction must be alone."""
    transaction.insert(learner, [(1, *new)], on_conflict=upsert(learner))


def newest_cases(transaction: Transaction, task: str | None, before_id: str, limit: int) -> list[tuple[str, int]]:
    """Returns the id and size of a task's stored inputs that have an answer or the truth, newest first."""
    labelled = decisions.c.expert_label.is_not(None) | decisions.c.truth.is_not(None)
    query = sa.select(inputs.c.id, sa.func.length(inputs.c.content)).join(decisions)
    query = query.where(inputs.c.id < before_id, labelled, decisions.c.task == task)
    query = query.order_by(inputs.c.id.desc()).limit(limit)
    return [(case_id, size) for case_id, size in transaction.connection.execute(query)]


def versions_in_use(transaction: Transaction, recent: int) -> Collection[int]:
    """Returns the versions that made the `recent` last decisions, or whose rule an open case may need again."""
    latest = sa.select(decisions.c.model_version).order_by(decisions.c.id.desc()).limit(recent)
    waiting = sa.select(decisions.c.model_version).join_from(cases, decisions).distinct()
    waiting = waiting.where(cases.c.closed_at.is_(None), decisions.c.risk.is_not(None))
    return {*transaction.connection.scalars(latest), *transaction.connection.scalars(waiting)}
