"""How much each reviewer has done. It is kept apart from the cases' histories, which pruning deletes."""

from typing import NamedTuple

import sqlalchemy as sa

from service.clock import MINUTE
from service.ledger.buckets import Window, add, covering, sums
from service.ledger.tables import activity
from service.ledger.transaction import Transaction


class Activity(NamedTuple):
    reviewer: str
    answered: int = 0
    corrected: int = 0
    skipped: int = 0
    unanswerable: int = 0
    active_minutes: int = 0  # Those in which they did any of these.


def count(transaction: Transaction, reviewer: str, action: str) -> None:
    now = transaction.now
    this_minute = sa.select(activity.c.start).filter_by(reviewer=reviewer, span=MINUTE, start=now - now % MINUTE)
    first_of_minute = transaction.connection.scalar(this_minute) is None
    _, *amounts = Activity(reviewer, active_minutes=int(first_of_minute), **{action: 1})
    add(transaction.connection, activity, [((now, reviewer), amounts)])


def by_reviewer(transaction: Transaction, window: Window) -> list[Activity]:
    query = sa.select(activity.c.reviewer, *sums(activity)).where(covering(activity, window))
    rows = transaction.connection.execute(query.group_by(activity.c.reviewer).order_by(activity.c.reviewer))
    return [Activity(*row) for row in rows]
