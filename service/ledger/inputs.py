"""Inputs, exactly as they were sent: those of cases, and any others that the service needs or is told to keep."""

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from model_store.inputs import KINDS, Input
from service.accounting.decision import first_id_at
from service.ledger.tables import decisions, inputs
from service.ledger.totals import Window
from service.ledger.transaction import Transaction

_AT_A_TIME = 16  # Each may be a photo.
# As text, since SQLAlchemy leaves the names of tables out of SQLite's RETURNING.
_CLIENT = sa.literal_column("(SELECT client FROM decisions WHERE decisions.id = inputs.id)", sa.Text)
_SIZE = sa.func.length(inputs.c.content) + sa.func.coalesce(sa.func.length(inputs.c.context), 0)

# Built once, since building a statement takes several times as long as running it.
_STORED = sa.select(inputs.c.id).where(inputs.c.id.in_(sa.bindparam("ids")))
_WHOLE = sa.select(inputs).where(inputs.c.id.in_(sa.bindparam("ids")))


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
    return get_many(transaction, [case_id]).get(case_id)


def get_many(transaction: Transaction, ids: Collection[str]) -> dict[str, Input]:
    return dict(map(_restored, transaction.connection.execute(_WHOLE, {"ids": list(ids)})))


def labelled(transaction: Transaction, window: Window) -> Generator[tuple[str, Input], None, None]:
    """Yields the id and input of each of the window's decisions that has a `case_label`, oldest first."""
    row = decisions.c
    has_label = row.truth.is_not(None) | (row.expert_label.is_not(None) & (row.status != "pending"))
    within = (inputs.c.id >= first_id_at(window.since)) & (inputs.c.id < first_id_at(window.until))
    query = sa.select(inputs).join(decisions).where(within, has_label).order_by(inputs.c.id)
    with transaction.connection.execute(query.execution_options(yield_per=_AT_A_TIME)) as rows:
        yield from map(_restored, rows)


def delete(transaction: Transaction, *ids: str) -> None:
    if ids:
        deleting = inputs.delete().where(inputs.c.id.in_(ids)).returning(_CLIENT, _SIZE)
        for client, length in transaction.connection.execute(deleting):
            transaction.delta.stored_by_client[client] -= length


def stored_among(transaction: Transaction, ids: Collection[str]) -> set[str]:
    return set(transaction.connection.scalars(_STORED, {"ids": list(ids)}))


def outline(transaction: Transaction, decision_id: str) -> Outline | None:
    query = sa.select(*inputs.c[Outline._fields]).where(inputs.c.id == decision_id)
    row = transaction.connection.execute(query).first()
    return None if row is None else Outline(*row)


def _restored(row: Sequence[Any]) -> tuple[str, Input]:
    decision_id, kind, content, context = row
    return decision_id, Input(KINDS[kind], KINDS[kind].restored(content), context)
