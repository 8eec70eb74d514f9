"""The review queue: a case for each deferral that waits for a person."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from service.decision import Decision
from service.errors import NotFoundError
from service.ledger.tables import cases
from service.ledger.transaction import Transaction

_OPEN = cases.c.closed_at.is_(None)


@dataclass(frozen=True)
class Case:
    number: int
    id: str
    opened_at: int
    closed_at: int | None
    lease: str | None
    lease_expires_at: int
    reviewer: str | None


def open_for(transaction: Transaction, deferred: Sequence[Decision]) -> None:
    if deferred:
        rows = [{"id": decision.id, "opened_at": decision.created_at, "lease_expires_at": 0} for decision in deferred]
        transaction.connection.execute(cases.insert(), rows)


def get(transaction: Transaction, case_id: str) -> Case:
    row = transaction.connection.execute(sa.select(cases).where(cases.c.id == case_id)).first()
    if row is None:
        raise NotFoundError("there is no case with this id")
    return Case(**row._asdict())


def next_free(transaction: Transaction, only: str | None = None) -> Case | None:
    query = sa.select(cases).where(_OPEN, cases.c.lease_expires_at <= transaction.now)
    if only is not None:
        query = query.where(cases.c.id == only)
    row = transaction.connection.execute(query.order_by(cases.c.number).limit(1)).first()
    return Case(**row._asdict()) if row else None


def set_lease(transaction: Transaction, case_id: str, lease: str, reviewer: str, expires_at: int) -> None:
    change = cases.update().values(lease=lease, reviewer=reviewer, lease_expires_at=expires_at)
    transaction.connection.execute(change.where(cases.c.id == case_id))


def close(transaction: Transaction, case_id: str) -> None:
    transaction.connection.execute(cases.update().values(closed_at=transaction.now).where(cases.c.id == case_id))


def oldest_opened_at(transaction: Transaction) -> int | None:
    query = sa.select(cases.c.opened_at).where(_OPEN).order_by(cases.c.number).limit(1)
    opened_at: int | None = transaction.connection.scalar(query)
    return opened_at
