"""Each case's history: who did what to it, and when."""

from typing import Literal, NamedTuple

import sqlalchemy as sa

from service.ledger import activity
from service.ledger.tables import actions
from service.ledger.transaction import Transaction

Kind = Literal["skipped", "answered", "corrected", "unanswerable", "expired"]


class Action(NamedTuple):
    at: int
    action: Kind
    reviewer: str | None
    label: str | None


def add(transaction: Transaction, case_id: str, action: Kind, reviewer: str | None, label: str | None = None) -> None:
    row = Action(transaction.now, action, reviewer, label)._asdict()
    transaction.connection.execute(actions.insert(), {"id": case_id, **row})
    if reviewer is not None:
        activity.count(transaction, reviewer, action)


def history(transaction: Transaction, case_id: str) -> list[Action]:
    query = sa.select(*actions.c[Action._fields]).where(actions.c.id == case_id).order_by(actions.c.number)
    return [Action(*row) for row in transaction.connection.execute(query)]
