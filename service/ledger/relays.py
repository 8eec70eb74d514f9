"""The counts of the requests that a proxy relayed, by kind. Only the commonest and newest kinds keep a row."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from service.ledger.engines.driver import upsert
from service.ledger.tables import relays
from service.ledger.transaction import Transaction
from service.scheduling.clock import DAY

_COMMONEST = _NEWEST = 50
# Instructions may name a person, and no erasure can find them here.
_KEPT_FOR = 7 * DAY


class RelayRow(NamedTuple):
    id: str  # A reason is the id of the row for all its requests that have no other.
    reason: str
    model: str
    excerpt: str
    classes: str  # JSON.
    requests: int
    last_at: int


def every(transaction: Transaction) -> list[RelayRow]:
    """Returns the rows, commonest first."""
    query = sa.select(relays).order_by(relays.c.requests.desc(), relays.c.id)
    return [RelayRow(*row) for row in transaction.connection.execute(query)]


def add(transaction: Transaction, rows: Sequence[RelayRow]) -> None:
    """Adds to the counts, and merges rare and old kinds into their reason's row. The transaction must be alone."""
    adding = upsert(relays, ("requests",))
    transaction.insert(relays, rows, on_conflict=adding)
    kinds = [each for each in every(transaction) if each.id != each.reason]
    kept = {*kinds[:_COMMONEST], *sorted(kinds, key=lambda each: each.last_at)[-_NEWEST:]}
    if merged := [each for each in kinds if each not in kept or each.last_at < transaction.now - _KEPT_FOR]:
        transaction.connection.execute(relays.delete().where(relays.c.id.in_([each.id for each in merged])))
        counts: Counter[str] = Counter()
        for each in merged:
            counts[each.reason] += each.requests
        latest = max(each.last_at for each in merged)
        rest = [RelayRow(reason, reason, "", "", "[]", count, latest) for reason, count in counts.items()]
        transaction.insert(relays, rest, on_conflict=adding)
