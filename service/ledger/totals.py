"""Running totals, kept in the same transaction as the decisions. A decision counts at the time that it was made."""

from collections import defaultdict
from dataclasses import astuple
from operator import attrgetter

import sqlalchemy as sa

from service.evidence import Evidence, Finding
from service.ledger import tables
from service.ledger.buckets import ALL_TIME, Window, add, between, covering, sums
from service.ledger.tables import totals
from service.ledger.transaction import Transaction
from service.tally import TALLY_FIELDS, Tally

__all__ = ["ALL_TIME", "Window", "apply_changes", "by_step", "by_version", "evidence", "overall", "reserved"]

_amounts = attrgetter(*TALLY_FIELDS)
_SUMS = sums(totals)
_OVERALL = sa.select(*_SUMS).where(covering(totals, ALL_TIME))


def apply_changes(transaction: Transaction) -> None:
    add(transaction.connection, totals, ((key, _amounts(change)) for key, change in transaction.changes.items()))
    add(transaction.connection, tables.evidence, ((key, astuple(each)) for key, each in transaction.findings.items()))


def overall(transaction: Transaction, window: Window = ALL_TIME) -> Tally:
    query = _OVERALL if window == ALL_TIME else sa.select(*_SUMS).where(covering(totals, window))
    return Tally(*transaction.connection.execute(query).one())


def reserved(transaction: Transaction, window: Window) -> int:
    query = sa.select(*sums(totals, ["reserved"])).where(covering(totals, window))
    return int(transaction.connection.execute(query).scalar_one())


def by_version(transaction: Transaction, window: Window) -> dict[int, Tally]:
    return _grouped(transaction, totals.c.model_version, covering(totals, window))


def by_step(transaction: Transaction, window: Window, span: int) -> dict[int, Tally]:
    """By the start of each minute or hour that had traffic."""
    return _grouped(
        transaction, totals.c.start, between(totals, span, window.since - window.since % span, window.until)
    )


def evidence(transaction: Transaction, window: Window, version: int | None = None) -> defaultdict[Finding, Evidence]:
    table = tables.evidence
    query = sa.select(table.c.finding, *sums(table)).where(covering(table, window)).group_by(table.c.finding)
    if version is not None:
        query = query.where(table.c.model_version == version)
    return defaultdict(Evidence, {row[0]: Evidence(*row[1:]) for row in transaction.connection.execute(query)})


def _grouped(transaction: Transaction, key: sa.ColumnElement[int], rows: sa.ColumnElement[bool]) -> dict[int, Tally]:
    query = sa.select(key, *_SUMS).where(rows).group_by(key).order_by(key)
    return {row[0]: Tally(*row[1:]) for row in transaction.connection.execute(query)}
