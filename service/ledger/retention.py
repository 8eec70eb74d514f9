"""Deletes what is past its keeping time, and erases what an operator names. The totals stay as they are."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import orjson
import sqlalchemy as sa

from service.accounting.decision import first_id_at
from service.ledger import inputs
from service.ledger.tables import actions, cases, decisions, events, metadata, shadow_pairs
from service.ledger.transaction import Transaction

CHUNK = 500


class ErasureSelection(NamedTuple):
    """The decisions to erase. Exactly one field isn't None."""

    ids: Sequence[str] | None
    references: Sequence[str] | None
    reference_prefix: str | None


def prune(transaction: Transaction, what: Literal["inputs", "decisions"], age: int) -> int:
    """Deletes up to CHUNK old rows that wait for no answer, and returns how many.

    A decision takes its case, input, history and shadow's label with it.
    """
    table, cutoff = metadata.tables[what], max(0, transaction.now - age)
    # A case's time runs from its end, so that a slow answer isn't deleted before its caller has read it.
    recent_case = sa.exists().where(cases.c.id == table.c.id, sa.func.coalesce(cases.c.closed_at, cutoff) >= cutoff)
    old = sa.select(table.c.id).where(table.c.id < first_id_at(cutoff), ~recent_case)
    if what == "decisions":
        old = old.where(table.c.deadline.is_(None))
    else:
        old = old.where(~sa.exists().where(decisions.c.id == table.c.id, decisions.c.deadline.is_not(None)))
    ids = transaction.connection.scalars(old.order_by(table.c.id).limit(CHUNK)).all()
    inputs.delete(transaction, *ids)
    if what == "decisions" and ids:
        transaction.connection.execute(decisions.delete().where(decisions.c.id.in_(ids)))
        orphan = ~sa.exists().where(decisions.c.id == shadow_pairs.c.id)
        transaction.connection.execute(shadow_pairs.delete().where(shadow_pairs.c.id <= ids[-1], orphan))
    return len(ids)


def matching(transaction: Transaction, wanted: ErasureSelection) -> list[str]:
    """Returns the ids of the selected decisions, oldest first."""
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
    """Removes what callers and reviewers wrote, and keeps labels and costs.

    The decisions must be locked, and have no open case.
    """
    inputs.delete(transaction, *ids)
    # A key is often an order's number, and a hash would confirm a guess at the input.
    cleared = decisions.update().values(reference=None, idempotency_key=None, request_hash=None)
    transaction.connection.execute(cleared.where(decisions.c.id.in_(ids)))
    transaction.connection.execute(actions.update().values(note=None).where(actions.c.id.in_(ids)))
    _erase_from_events(transaction, ids)


def _erase_from_events(transaction: Transaction, ids: Sequence[str]) -> None:
    """Removes references from undelivered events. Those are still sent, since a receiver may be waiting for them."""
    connection = transaction.connection
    # SQLite has no such type, and would cast the text to a number.
    as_json = sa.type_coerce if connection.dialect.name == "sqlite" else sa.cast
    about = as_json(events.c.payload, sa.JSON)["data", "id"].as_string()
    for event_id, payload in connection.execute(sa.select(events.c.id, events.c.payload).where(about.in_(ids))).all():
        event = orjson.loads(payload)
        event["data"]["reference"] = None
        connection.execute(events.update().values(payload=orjson.dumps(event).decode()).where(events.c.id == event_id))
