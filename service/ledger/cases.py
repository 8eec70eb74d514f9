"""The review queue: a case for each input that waits for a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from service.decision import Decision
from service.errors import NotFoundError
from service.ledger import direct
from service.ledger.tables import actions, cases
from service.ledger.transaction import Transaction

Order = Literal["oldest", "gain"]

_OPEN = cases.c.closed_at.is_(None)
# Each has a partial index, so a claim reads past only the cases that are leased or that it skipped.
_ORDERS = {"oldest": (cases.c.number,), "gain": (cases.c.minus_gain, cases.c.number)}


@dataclass(frozen=True)
class Case:
    number: int
    id: str
    minus_gain: float
    opened_at: int
    closed_at: int | None
    lease: str | None
    lease_expires_at: int
    reviewer: str | None


def open_for(transaction: Transaction, waiting: Sequence[Decision]) -> None:
    rows = [(each.id, -each.gain, transaction.now, 0) for each in waiting]
    direct.insert(transaction.connection, cases, rows, columns=("id", "minus_gain", "opened_at", "lease_expires_at"))


def get(transaction: Transaction, case_id: str) -> Case:
    row = transaction.connection.execute(sa.select(cases).where(cases.c.id == case_id)).first()
    if row is None:
        raise NotFoundError("there is no case with this id")
    return Case(**row._asdict())


def next_free(transaction: Transaction, order: Order, not_skipped_by: str | None, only: str | None) -> Case | None:
    query = sa.select(cases).where(_OPEN, cases.c.lease_expires_at <= transaction.now)
    if only is not None:
        query = query.where(cases.c.id == only)
    elif not_skipped_by is not None:
        query = query.where(~_skips(not_skipped_by).where(actions.c.id == cases.c.id).exists())
    row = transaction.connection.execute(query.order_by(*_ORDERS[order]).limit(1)).first()
    return Case(**row._asdict()) if row else None


def save_lease(transaction: Transaction, case: Case) -> None:
    change = cases.update().values(lease=case.lease, reviewer=case.reviewer, lease_expires_at=case.lease_expires_at)
    transaction.connection.execute(change.where(cases.c.id == case.id))


def close(transaction: Transaction, case_id: str) -> None:
    change = cases.update().values(closed_at=transaction.now)
    transaction.connection.execute(change.where(cases.c.id == case_id, _OPEN))


def oldest_opened_at(transaction: Transaction) -> int | None:
    query = sa.select(cases.c.opened_at).where(_OPEN).order_by(cases.c.number).limit(1)
    opened_at: int | None = transaction.connection.scalar(query)
    return opened_at


def count_taken(transaction: Transaction) -> int:
    return _count_open(transaction, cases.c.lease.is_not(None) & (cases.c.lease_expires_at > transaction.now))


def count_skipped(transaction: Transaction, reviewer: str) -> int:
    return _count_open(transaction, cases.c.id.in_(_skips(reviewer)))


def _count_open(transaction: Transaction, condition: sa.ColumnElement[bool]) -> int:
    return transaction.connection.scalar(sa.select(sa.func.count()).where(_OPEN, condition)) or 0


def _skips(reviewer: str) -> sa.Select[str]:
    # Written out, since a partial index is used only by a query that repeats its condition.
    return sa.select(actions.c.id).where(
        actions.c.action == sa.literal_column("'skipped'"), actions.c.reviewer == reviewer
    )
