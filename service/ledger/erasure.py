"""Removes what a caller or a reviewer wrote about some decisions. Their labels, costs and totals stay."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from service.ledger import inputs
from service.ledger.tables import actions, decisions, events
from service.ledger.transaction import Transaction


class Selection(NamedTuple):
    """One of these isn't None."""

    ids: Sequence[str] | None
    references: Sequence[str] | None
    reference_prefix: str | None


def matching(transaction: Transaction, wanted: Selection) -> list[str]:
    """Their ids, oldest first."""
    reference = decisions.c.reference
    found: sa.ColumnElement[bool]
    if (prefix := wanted.reference_prefix) is not None:
        # LIKE ignores letter case on SQLite, and a range goes by the database's language on PostgreSQL.
        found = reference.is_not(None) & (sa.func.substr(reference, 1, len(prefix)) == prefix)
    elif wanted.references is not None:
        found = reference.in_(wanted.references)
    else:
        found = decisions.c.id.in_(wanted.ids or ())
    return sorted(transaction.connection.scalars(sa.select(decisions.c.id).where(found)))


def erase(transaction: Transaction, ids: Sequence[str]) -> None:
    """The decisions must be locked, and have no open case."""
    inputs.delete(transaction, *ids)
    # A key is often an order's number, and a hash would confirm a guess at the input.
    cleared = decisions.update().values(reference=None, idempotency_key=None, request_hash=None)
    transaction.connection.execute(cleared.where(decisions.c.id.in_(ids)))
    transaction.connection.execute(actions.update().values(note=None).where(actions.c.id.in_(ids)))
    _erase_from_events(transaction, ids)


def _erase_from_events(transaction: Transaction, ids: Sequence[str]) -> None:
    """They are still sent, since their receiver may be waiting for the decision's end."""
    connection = transaction.connection
    # SQLite has no such type, and would cast the text to a number.
    as_json = sa.type_coerce if connection.dialect.name == "sqlite" else sa.cast
    about = as_json(events.c.payload, sa.JSON)["data", "id"].as_string()
    for event_id, payload in connection.execute(sa.select(events.c.id, events.c.payload).where(about.in_(ids))).all():
        event = orjson.loads(payload)
        event["data"]["reference"] = None
        connection.execute(events.update().values(payload=orjson.dumps(event).decode()).where(events.c.id == event_id))
