"""Decisions. Every write here also moves the totals."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from service.decision import Decision
from service.errors import NotFoundError
from service.ledger.tables import decisions
from service.ledger.transaction import Transaction

_COLUMNS = decisions.c.keys()
_values = attrgetter(*_COLUMNS)
_BY_ID = sa.select(decisions).where(decisions.c.id == sa.bindparam("wanted"))
_UPDATE = decisions.update().where(decisions.c.id == sa.bindparam("wanted"))


def _row(decision: Decision) -> dict[str, Any]:
    return dict(zip(_COLUMNS, _values(decision), strict=True))


def insert(transaction: Transaction, made: Sequence[Decision]) -> None:
    if made:
        transaction.connection.execute(decisions.insert(), [_row(decision) for decision in made])
    for decision in made:
        transaction.count(decision)


def get(transaction: Transaction, decision_id: str) -> Decision:
    row = transaction.connection.execute(_BY_ID, {"wanted": decision_id}).first()
    if row is None:
        raise NotFoundError("there is no decision with this id")
    return Decision(**row._asdict())


def update(transaction: Transaction, before: Decision, after: Decision) -> Decision:
    """`before` must have been read in this transaction."""
    row = _row(after)
    transaction.connection.execute(_UPDATE, {"wanted": row.pop("id"), **row})
    transaction.count(before, -1)
    transaction.count(after)
    return after


def overdue(transaction: Transaction, limit: int) -> list[Decision]:
    query = sa.select(decisions).where(decisions.c.deadline <= transaction.now).order_by(decisions.c.deadline)
    return [Decision(**row._asdict()) for row in transaction.connection.execute(query.limit(limit))]
