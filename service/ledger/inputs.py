"""Inputs, exactly as they were sent: those of cases, and any others that the service needs or is told to keep."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from model_store.inputs import KINDS, Input
from service.ledger.tables import inputs
from service.ledger.transaction import Transaction

# As text, since SQLAlchemy leaves the names of tables out of SQLite's RETURNING.
_CLIENT = sa.literal_column("(SELECT client FROM decisions WHERE decisions.id = inputs.id)", sa.Text)
_SIZE = sa.func.length(inputs.c.content) + sa.func.coalesce(sa.func.length(inputs.c.context), 0)


class Outline(NamedTuple):
    """A stored input without its content, which may be large."""

    kind: str
    context: bytes | None


def size(sent: Input) -> int:
    """Returns the bytes that an input counts for against a client's quota."""
    return len(sent.kind.stored(sent.raw)) + len(sent.context or b"")


def insert(transaction: Transaction, by_id: Mapping[str, Input], client: str = "") -> None:
    rows = [(case_id, kind.name, kind.stored(raw), context) for case_id, (kind, raw, context) in by_id.items()]
    transaction.insert(inputs, rows)
    transaction.delta.stored_by_client[client] += sum(
        len(content) + len(context or b"") for _, _, content, context in rows
    )


def get(transaction: Transaction, case_id: str) -> Input | None:
    row = transaction.connection.execute(sa.select(inputs).where(inputs.c.id == case_id)).first()
    return None if row is None else Input(KINDS[row.kind], KINDS[row.kind].restored(row.content), row.context)


def get_many(transaction: Transaction, ids: Collection[str]) -> dict[str, Input]:
    rows = transaction.connection.execute(sa.select(inputs).where(inputs.c.id.in_(ids)))
    return {row.id: Input(KINDS[row.kind], KINDS[row.kind].restored(row.content), row.context) for row in rows}


def delete(transaction: Transaction, *ids: str) -> None:
    if ids:
        deleting = inputs.delete().where(inputs.c.id.in_(ids)).returning(_CLIENT, _SIZE)
        for client, length in transaction.connection.execute(deleting):
            transaction.delta.stored_by_client[client] -= length


def stored_among(transaction: Transaction, ids: Collection[str]) -> set[str]:
    return set(transaction.connection.scalars(sa.select(inputs.c.id).where(inputs.c.id.in_(ids))))


def outline(transaction: Transaction, decision_id: str) -> Outline | None:
    query = sa.select(*inputs.c[Outline._fields]).where(inputs.c.id == decision_id)
    row = transaction.connection.execute(query).first()
    return None if row is None else Outline(*row)
