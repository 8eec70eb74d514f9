"""The inputs of cases, exactly as they were sent. No other input is stored."""

from collections.abc import Mapping

import orjson
import sqlalchemy as sa

from model_store.inputs import RawInput
from service.ledger import direct
from service.ledger.tables import inputs
from service.ledger.transaction import Transaction


def insert(transaction: Transaction, by_id: Mapping[str, RawInput]) -> None:
    rows = [
        (case_id, "image", raw) if isinstance(raw, bytes) else (case_id, "row", orjson.dumps(raw))
        for case_id, raw in by_id.items()
    ]
    direct.insert(transaction.connection, inputs, rows)


def get(transaction: Transaction, case_id: str) -> RawInput | None:
    row = transaction.connection.execute(sa.select(inputs).where(inputs.c.id == case_id)).first()
    if row is None:
        return None
    raw: RawInput = row.content if row.kind == "image" else orjson.loads(row.content)
    return raw


def kind(transaction: Transaction, case_id: str) -> str:
    return str(transaction.connection.execute(sa.select(inputs.c.kind).where(inputs.c.id == case_id)).scalar_one())
