"""Running totals, kept in the same transaction as the decisions. A decision counts at the time that it was made.

They are kept by minute, by hour and for all time, so that any window of time costs about the same to read.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.accounting.accuracy import Evidence, Finding, WeightedCounts
from service.accounting.goal import GOAL_FIELDS, GoalTotals
from service.accounting.totals import EXPERT_FIELDS, TOTALS_FIELDS, ExpertTotals, Totals, TotalsDelta
from service.ledger import tables
from service.ledger.engines import driver
from service.ledger.engines.driver import BulkInsert
from service.ledger.tables import activity, totals
from service.ledger.transaction import Transaction
from service.scheduling.clock import HOUR, MINUTE

_FOREVER = 2**62
_expert_amounts = operator.attrgetter(*EXPERT_FIELDS)
_amounts = operator.attrgetter(*TOTALS_FIELDS)
_counts = operator.attrgetter(*WeightedCounts.__annotations__)
_goal_amounts = operator.attrgetter(*GOAL_FIELDS)


class Window(NamedTuple):
    """The time from the start of one minute up to, but not including, the start of another."""

    since: int = 0
    until: int = _FOREVER


ALL_TIME = Window()


class ReviewerTotals(NamedTuple):
    """How much one reviewer has done. It is kept apart from the cases' histories, which pruning deletes."""

    reviewer: str
    answered: int = 0
    corrected: int = 0
    skipped: int = 0
    unanswerable: int = 0
    active_minutes: int = 0  # Those in which they did any of these.


def additions(delta: TotalsDelta) -> list[BulkInsert]:
    """Returns the rows that add a transaction's changes to each table of totals."""
    changed: list[tuple[sa.Table, list[Any]]] = [
        (totals, [(key, _amounts(each)) for key, each in delta.by_version.items()]),
        (tables.expert_totals, [(key, _expert_amounts(each)) for key, each in delta.by_expert.items()]),
        (tables.goal_totals, [(key, _goal_amounts(each)) for key, each in delta.by_goal.items()]),
        # An update takes back and adds again the findings that it leaves as they were.
        (tables.evidence, [(key, sums) for key, each in delta.findings.items() if any(sums := _counts(each))]),
    ]
    added = [_bucketed(table, amounts) for table, amounts in changed if amounts]
    # A service with no keys has no clients to limit.
    used = [(HOUR, hour, client, n, 0) for (hour, client), n in delta.reserved_by_client.items() if client and n]
    used += [(0, 0, client, 0, size) for client, size in delta.stored_by_client.items() if client and size]
    return [*added, BulkInsert(tables.client_totals, used, *_adding(tables.client_totals))] if used else added


def count_review(transaction: Transaction, reviewer: str, action: str) -> None:
    def add(**counts: int) -> None:
        _, *amounts = ReviewerTotals(reviewer, **counts)
        driver.insert(transaction.connection, _bucketed(activity, [((transaction.now, reviewer), amounts)]))

    add(**{action: 1})  # First, since it locks the reviewer's rows: two answers at once then count one minute.
    minute = transaction.now - transaction.now % MINUTE
    counted = sa.select(activity.c.active_minutes).filter_by(reviewer=reviewer, span=MINUTE, start=minute)
    if not transaction.connection.scalar(counted):
        add(active_minutes=1)


def overall(transaction: Transaction, window: Window = ALL_TIME) -> Totals:
    query = sa.select(*_sums(totals)).where(_covering(totals, window))
    return Totals(*transaction.connection.execute(query).one())


def by_version(transaction: Transaction, window: Window) -> dict[int, Totals]:
    rows = transaction.connection.execute(_sums_by(totals, "model_version", window))
    return {row[0]: Totals(*row[1:]) for row in rows}


def by_expert(transaction: Transaction, window: Window = ALL_TIME) -> dict[str, ExpertTotals]:
    rows = transaction.connection.execute(_sums_by(tables.expert_totals, "expert", window))
    return {row[0]: ExpertTotals(*row[1:]) for row in rows}


def of_goal(transaction: Transaction, window: Window, first_policy: int) -> GoalTotals:
    """Returns the sums of the decisions that were made under a goal, by that version of the policy or a later one."""
    table = tables.goal_totals
    query = sa.select(*_sums(table)).where(_covering(table, window), table.c.policy_version >= first_policy)
    return GoalTotals(*transaction.connection.execute(query).one())


def by_reviewer(transaction: Transaction, window: Window) -> list[ReviewerTotals]:
    return [ReviewerTotals(*row) for row in transaction.connection.execute(_sums_by(activity, "reviewer", window))]


def by_step(transaction: Transaction, window: Window, step: int) -> dict[int, Totals]:
    """Returns the totals by the start of each step that had traffic. A step is some whole minutes or hours."""
    rows = transaction.connection.execute(_by_step(totals, window, step).add_columns(*_sums(totals)))
    return {start: Totals(*sums) for start, *sums in rows}


def versions_by_step(transaction: Transaction, window: Window, step: int) -> defaultdict[int, list[int]]:
    found = defaultdict(list)
    query = _by_step(totals, window, step, "model_version").where(totals.c.requests > 0)
    for row in transaction.connection.execute(query):
        found[row[0]].append(row.model_version)
    return found


def first_minute(transaction: Transaction, *, since: int = 0, **columns: int) -> int:
    """Returns the start of the first minute with a decision, from the hour of `since` on, as of one `model_version`."""
    start = since - since % HOUR
    for span in (HOUR, MINUTE):  # The hour first, so as not to read every minute before it.
        its = sa.select(totals.c.start).filter_by(span=span, **columns).where(totals.c.start >= start)
        start = transaction.connection.scalar(its.order_by(totals.c.start).limit(1)) or start
    return start


def evidence(transaction: Transaction, window: Window) -> defaultdict[Finding, WeightedCounts]:
    rows = transaction.connection.execute(_sums_by(tables.evidence, "finding", window))
    return defaultdict(WeightedCounts, {row[0]: WeightedCounts(*row[1:]) for row in rows})


def evidence_by_version(transaction: Transaction, window: Window) -> defaultdict[int, Evidence]:
    """Returns every version's evidence in one query, since a service that learns has hundreds."""
    key = tables.evidence.c["model_version", "finding"]
    return _evidence_by(transaction, sa.select(*key).where(_covering(tables.evidence, window)).group_by(*key))


def evidence_by_step(transaction: Transaction, window: Window, step: int) -> defaultdict[int, Evidence]:
    return _evidence_by(transaction, _by_step(tables.evidence, window, step, "finding"))


def _evidence_by(transaction: Transaction, groups: sa.Select[Any]) -> defaultdict[int, Any]:
    """Sums the evidence for a query that is grouped by a key, and then by finding."""
    found: defaultdict[int, defaultdict[Finding, WeightedCounts]] = defaultdict(lambda: defaultdict(WeightedCounts))
    for key, finding, *sums in transaction.connection.execute(groups.add_columns(*_sums(tables.evidence))):
        found[key][finding] = WeightedCounts(*sums)
    return found


def _by_step(table: sa.Table, window: Window, step: int, *keys: str) -> sa.Select[Any]:
    """Groups a table's rows by the start of their step, and then by these columns."""
    span = MINUTE if step % HOUR else HOUR
    # Written out, since PostgreSQL doesn't take two parameters in a SELECT and its GROUP BY for the same.
    groups = [table.c.start - table.c.start % sa.literal_column(str(step)), *(table.c[key] for key in keys)]
    rows = _between(table, span, window.since - window.since % span, window.until)
    return sa.select(*groups).where(rows).group_by(*groups).order_by(*groups)


@lru_cache(16)  # Every claim reads the experts' totals, and building a query takes longer than running it.
def _sums_by(table: sa.Table, key: str, window: Window) -> sa.Select[Any]:
    query = sa.select(table.c[key], *_sums(table)).where(_covering(table, window))
    return query.group_by(table.c[key]).order_by(table.c[key])


@cache
def _sums(table: sa.Table) -> list[sa.Cast[Any]]:
    """Returns the sum of each column but the key. The cast is for PostgreSQL, which sums integers to decimals."""
    return [sa.cast(sa.func.coalesce(sa.func.sum(each), 0), each.type) for each in table.c if not each.primary_key]


def _covering(table: sa.Table, window: Window) -> sa.ColumnElement[bool]:
    """Selects the fewest rows that make up the window: whole hours, and minutes at its two ends."""
    if window == ALL_TIME:
        return table.c.span == 0
    first_hour, last_hour = window.since + -window.since % HOUR, window.until - window.until % HOUR
    pieces = [(MINUTE, window.since, window.until)]
    if first_hour < last_hour:
        pieces = [(MINUTE, window.since, first_hour), (HOUR, first_hour, last_hour), (MINUTE, last_hour, window.until)]
    return sa.or_(sa.false(), *(_between(table, *piece) for piece in pieces if piece[1] < piece[2]))


def _between(table: sa.Table, span: int, since: int, until: int) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.span == span, table.c.start >= since, table.c.start < until)


def _bucketed(table: sa.Table, changes: Iterable[tuple[tuple[Any, ...], Sequence[Any]]]) -> BulkInsert:
    """Returns the rows that add each change to its three buckets.

    A change has its time and the rest of its key, and then the amounts, in the order of the table's columns.
    """
    merged: dict[tuple[Any, ...], Sequence[Any]] = {}
    for (moment, *key), amounts in changes:
        for bucket in [(MINUTE, moment - moment % MINUTE), (HOUR, moment - moment % HOUR), (0, 0)]:
            earlier = merged.get(row := (*bucket, *key))
            merged[row] = list(map(operator.add, earlier, amounts)) if earlier else amounts
    return BulkInsert(table, [(*row, *amounts) for row, amounts in merged.items()], *_adding(table))


@cache
def _adding(table: sa.Table) -> tuple[tuple[str, ...], str]:
    """Returns the columns, less the shard, which is the database's to choose; and the clause that adds to a row."""
    columns = tuple(column.name for column in table.c if column.name != "shard")
    return columns, driver.upsert(table, added=columns)
