"""Deletes what is past its keeping time. Totals stay as they are, and so does anything that waits for an answer."""

from typing import Literal

import sqlalchemy as sa

from service.accounting.decision import first_id_at
from service.ledger import inputs
from service.ledger.tables import cases, decisions, metadata, shadow_pairs
from service.ledger.transaction import Transaction

CHUNK = 500


def prune(transaction: Transaction, what: Literal["inputs", "decisions"], age: int) -> int:
    """Returns how many, up to CHUNK. A decision takes its case, input, history and shadow's label with it."""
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
