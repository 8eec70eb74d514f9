"""Running totals, kept in the same transaction as the decisions, so that figures cost the same at any size."""

import sqlalchemy as sa

from service.clock import HOUR, MINUTE
from service.ledger.tables import totals
from service.ledger.transaction import Transaction
from service.tally import TALLY_FIELDS, Tally

_ALL_TIME = 0

# As text, since SQLite and PostgreSQL write this alike and SQLAlchemy has a construct for each.
_ADD = sa.text(
    f"INSERT INTO totals ({', '.join(totals.c.keys())}) VALUES ({', '.join(f':{c.name}' for c in totals.c)})"
    " ON CONFLICT (span, start, model_version) DO UPDATE SET "
    + ", ".join(f"{name} = totals.{name} + excluded.{name}" for name in TALLY_FIELDS)
)
_SUMS = [sa.cast(sa.func.coalesce(sa.func.sum(totals.c[name]), 0), totals.c[name].type) for name in TALLY_FIELDS]
_OVERALL = sa.select(*_SUMS).where(totals.c.span == _ALL_TIME)


def apply_changes(transaction: Transaction) -> None:
    rows = [
        {"span": span, "start": start, "model_version": version}
        | {name: getattr(change, name) for name in TALLY_FIELDS}
        for (minute, version), change in transaction.changes.items()
        for span, start in ((MINUTE, minute), (HOUR, minute - minute % HOUR), (_ALL_TIME, 0))
    ]
    if rows:
        transaction.connection.execute(_ADD, rows)


def overall(transaction: Transaction) -> Tally:
    return Tally(*transaction.connection.execute(_OVERALL).one())
