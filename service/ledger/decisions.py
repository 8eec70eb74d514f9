"""Decisions. Every write here also moves the totals."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from service.decision import Decision
from service.errors import NotFoundError
from service.ledger import direct
from service.ledger.tables import decisions
from service.ledger.transaction import Transaction

NOT_FOUND = "there is no decision with this id"

_ROWS_SEARCHED = 20_000
_IDS_IN_A_QUERY = 1000
_COLUMNS = decisions.c.keys()
_values = attrgetter(*_COLUMNS)
_BY_ID = sa.select(decisions).where(decisions.c.id == sa.bindparam("wanted"))
_BY_KEY = sa.select(decisions).filter_by(client=sa.bindparam("client"), idempotency_key=sa.bindparam("key"))
_UPDATE = decisions.update().where(decisions.c.id == sa.bindparam("wanted"))


class Recent(NamedTuple):
    created_at: int
    decision: str
    model_version: int
    policy_version: int
    gain: float
    confidence: float
    expert_accuracy: float
    c0: float
    threshold: float


def insert(transaction: Transaction, made: Sequence[Decision]) -> None:
    direct.insert(transaction.connection, decisions, [_values(decision) for decision in made])
    for decision in made:
        transaction.count(decision)


def get(transaction: Transaction, decision_id: str) -> Decision:
    row = transaction.connection.execute(_BY_ID, {"wanted": decision_id}).first()
    if row is None:
        raise NotFoundError(NOT_FOUND)
    return Decision(**row._asdict())


def get_many(transaction: Transaction, ids: Sequence[str]) -> list[Decision]:
    chunks = (ids[start : start + _IDS_IN_A_QUERY] for start in range(0, len(ids), _IDS_IN_A_QUERY))
    return [
        each for chunk in chunks for each in _all(transaction, sa.select(decisions).where(decisions.c.id.in_(chunk)))
    ]


def by_idempotency_key(transaction: Transaction, client: str, key: str) -> Decision | None:
    row = transaction.connection.execute(_BY_KEY, {"client": client, "key": key}).first()
    return Decision(**row._asdict()) if row else None


def update(transaction: Transaction, before: Decision, after: Decision) -> Decision:
    """`before` must have been read in this transaction."""
    row = dict(zip(_COLUMNS, _values(after), strict=True))
    transaction.connection.execute(_UPDATE, {"wanted": row.pop("id"), **row})
    transaction.count(before, -1)
    transaction.count(after)
    return after


def overdue(transaction: Transaction, limit: int) -> list[Decision]:
    query = sa.select(decisions).where(decisions.c.deadline <= transaction.now).order_by(decisions.c.deadline)
    return _all(transaction, query.limit(limit))


def recent(transaction: Transaction, limit: int) -> list[Recent]:
    """The newest decisions, oldest first."""
    query = sa.select(*decisions.c[Recent._fields]).order_by(decisions.c.id.desc()).limit(limit)
    return [Recent(*row) for row in reversed(transaction.connection.execute(query).all())]


def page(
    transaction: Transaction, matching: Mapping[str, object], before: str | None, limit: int
) -> tuple[list[Decision], str | None]:
    """Newest first, and where the next page starts. It reads a bounded stretch, so a page may be short or empty."""
    stretch = decisions.c.id < before if before else sa.true()
    ids = sa.select(decisions.c.id).where(stretch).order_by(decisions.c.id.desc())
    last = transaction.connection.scalar(ids.offset(_ROWS_SEARCHED).limit(1))
    query = sa.select(decisions).where(stretch, decisions.c.id >= (last or "")).filter_by(**matching)
    found = _all(transaction, query.order_by(decisions.c.id.desc()).limit(limit + 1))
    return found[:limit], found[limit - 1].id if len(found) > limit else last


def _all(transaction: Transaction, query: sa.Executable) -> list[Decision]:
    return [Decision(**row._asdict()) for row in transaction.connection.execute(query)]
