"""The outbox of webhook events. One stays here until its receiver has taken it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from service.accounting.decision import new_id
from service.ledger.tables import events
from service.ledger.transaction import Transaction


class Event(NamedTuple):
    id: str
    payload: str
    attempts: int


def add(transaction: Transaction, payload: str) -> None:
    row = {"id": new_id(transaction.now), "payload": payload, "attempts": 0, "due_at": transaction.now}
    transaction.connection.execute(events.insert(), row)


def any_due(transaction: Transaction) -> bool:
    return bool(transaction.connection.scalar(sa.select(sa.exists().where(events.c.due_at <= transaction.now))))


def take(transaction: Transaction, limit: int, held_for: int) -> list[Event]:
    """Returns the events due longest that nobody else is taking. They fall due again after `held_for`."""
    due = sa.select(*events.c[Event._fields]).where(events.c.due_at <= transaction.now).order_by(events.c.due_at)
    taken = [Event(*row) for row in transaction.connection.execute(due.limit(limit).with_for_update(skip_locked=True))]
    postpone(transaction, {event.id: held_for for event in taken}, failed=False)
    return taken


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
