"""The outbox of webhook events. One stays here until its receiver has taken it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from service.decision import new_id
from service.ledger.tables import events
from service.ledger.transaction import Transaction


class Event(NamedTuple):
    id: str
    payload: str
    attempts: int


def add(transaction: Transaction, payload: str) -> None:
    row = {"id": new_id(transaction.now), "payload": payload, "attempts": 0, "due_at": transaction.now}
    transaction.connection.execute(events.insert(), row)


def due(transaction: Transaction, limit: int) -> list[Event]:
    query = sa.select(*events.c[Event._fields]).where(events.c.due_at <= transaction.now)
    return [Event(*row) for row in transaction.connection.execute(query.order_by(events.c.due_at).limit(limit))]


def postpone(transaction: Transaction, delays: Mapping[str, int], *, failed: bool) -> None:
    change = (
        events.update().where(events.c.id == sa.bindparam("event")).values(attempts=events.c.attempts + int(failed))
    )
    if delays:
        rows = [{"event": event, "due_at": transaction.now + delay} for event, delay in delays.items()]
        transaction.connection.execute(change, rows)


def remove(transaction: Transaction, ids: Sequence[str]) -> None:
    transaction.connection.execute(events.delete().where(events.c.id.in_(ids)))


def count(transaction: Transaction) -> int:
    return transaction.connection.scalar(sa.select(sa.func.count()).select_from(events)) or 0
