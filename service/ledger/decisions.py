"""Decisions, each with its consultations. Every write here also moves the totals.

A writer locks each decision that it reads, before its cases. That lock covers its consultations too.
"""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, compress
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from service.accounting.batch import DecisionBatch
from service.accounting.consultation import Consultation
from service.accounting.decision import Decision, first_id_at
from service.errors import NotFoundError
from service.ledger import policies
from service.ledger.engines.driver import Query, upsert
from service.ledger.tables import consultations, decisions, inputs
from service.ledger.totals import ALL_TIME, Window
from service.ledger.transaction import Transaction
from service.policy.policy import PolicyVersion
from service.policy.preview import Recent

NOT_FOUND = "there is no decision with this id"
# In one transaction. Each takes about 100 of the 65,535 values that PostgreSQL allows a statement.
MOST_UPDATED = 256

_ROWS_AT_A_TIME = 1000
# Python finds a keyword argument several times as quickly by an interned name.
_COLUMNS = [sys.intern(str(name)) for name in decisions.c.keys()]  # noqa: SIM118
_values = attrgetter(*_COLUMNS)
_STEP_COLUMNS = [sys.intern(str(name)) for name in consultations.c.keys()[1:]]
_step_values = attrgetter(*_STEP_COLUMNS)
_STEPS = sa.select(consultations).where(consultations.c.id.in_(sa.bindparam("ids"))).order_by(consultations.c.step)
_BY_ID = sa.select(decisions).where(decisions.c.id == sa.bindparam("wanted"))
_BY_ID_LOCKED = _BY_ID.with_for_update(key_share=True)
_BY_IDS = sa.select(decisions).where(decisions.c.id.in_(sa.bindparam("ids"))).order_by(decisions.c.id)
_BY_IDS_LOCKED = _BY_IDS.with_for_update(key_share=True)
_BY_MODEL = decisions.c.decision == "predict"
_POLICY = "SELECT * FROM (SELECT version, created_at, author, policy FROM policies ORDER BY version DESC LIMIT 1) AS p"
# CROSS JOIN tells SQLite to look each key up, whatever it has guessed about the table.
_EARLIER = """ UNION ALL SELECT NULL, NULL, NULL, decisions.id FROM (VALUES {keys}) AS sent CROSS JOIN decisions
    WHERE client = sent.column1 AND idempotency_key = sent.column2"""


def batch_prefetch(keys: Collection[tuple[str, str]]) -> Query:
    """Returns the query for all that a batch must know to start. Each key is a client and an idempotency key."""
    earlier = _EARLIER.format(keys=", ".join(["(?, ?)"] * len(keys))) if keys else ""
    return Query(_POLICY + earlier, tuple(chain.from_iterable(keys)))


def batch_start(transaction: Transaction) -> tuple[PolicyVersion, list[Decision]]:
    """Returns what `batch_prefetch` found: the policy, and the decisions that already have one of the keys."""
    policy = policies.parsed(*next(row for row in transaction.prefetched if row[0] is not None))
    if not (ids := [row[-1] for row in transaction.prefetched if row[0] is None]):
        return policy, []
    # One statement, since only within one does an optimistic transaction see a decision and its consultations agree.
    query = sa.select(decisions, *consultations.c[tuple(_STEP_COLUMNS)]).outerjoin_from(decisions, consultations)
    found: dict[str, Decision] = {}
    for row in transaction.connection.execute(query.where(decisions.c.id.in_(ids)).order_by(consultations.c.step)):
        decision = found.setdefault(row[0], Decision(**dict(zip(_COLUMNS, row, strict=False))))
        if (step := row[len(_COLUMNS) :])[0] is not None:
            decision.consultations += (_consultation(step),)
    return policy, list(found.values())


def insert(transaction: Transaction, made: Sequence[Decision]) -> None:
    """Inserts decisions that need have nothing in common."""
    _insert(transaction, DecisionBatch.of(made))
    for decision in made:
        transaction.delta.count(decision)


def insert_batch(transaction: Transaction, made: DecisionBatch) -> None:
    _insert(transaction, made)
    transaction.delta.count_batch(made)


def _insert(transaction: Transaction, made: DecisionBatch) -> None:
    if not len(made):
        return
    ids, own = made.column("id"), made.own
    _insert_columns(transaction, decisions, own | {"id": ids}, _COLUMNS, map(_values, made.cohorts), made.cohort_of)
    steps = [step for each in made.cohorts for step in each.consultations]
    ends = accumulate(len(each.consultations) for each in made.cohorts)
    steps_of = made.spread(
        [range(end - len(each.consultations), end) for each, end in zip(made.cohorts, ends, strict=True)]
    )
    if asked := [(ids[row], step) for row in compress(range(len(ids)), steps_of) for step in steps_of[row]]:
        own_ids, step_of = zip(*asked, strict=True)
        _insert_columns(transaction, consultations, {"id": own_ids}, _STEP_COLUMNS, map(_step_values, steps), step_of)


def _insert_columns(
    transaction: Transaction,
    table: sa.Table,
    own: Mapping[str, Sequence[object]],
    names: Sequence[str],
    cohorts: Iterable[Sequence[object]],
    cohort_of: Sequence[int],
) -> None:
    """Inserts rows that have their `own` columns, and their cohort's value for the other `names`.

    A driver takes about as long over a value as the database does. So one that all rows share is sent once, and a
    NULL that they share not at all.
    """
    columns, shared = dict(own), []
    for name, values in zip(names, zip(*cohorts, strict=True), strict=True):
        if name in own:
            continue
        if values.count(values[0]) < len(values):
            columns[name] = list(map(values.__getitem__, cohort_of))
        elif values[0] is not None:
            shared.append((name, values[0]))
    transaction.insert(table, list(zip(*columns.values(), strict=True)), columns=tuple(columns), shared=tuple(shared))


def get(transaction: Transaction, decision_id: str, *, lock: bool = True) -> Decision:
    query = _BY_ID_LOCKED if lock and transaction.locks_rows else _BY_ID
    row = transaction.connection.execute(query, {"wanted": decision_id}).first()
    if row is None:
        raise NotFoundError(NOT_FOUND)
    return from_rows(transaction, [row])[0]


def get_many(transaction: Transaction, ids: Iterable[str]) -> list[Decision]:
    ids = sorted(set(ids))  # Locked in one order by every writer, so that no two wait for each other.
    query = _BY_IDS_LOCKED if transaction.locks_rows else _BY_IDS
    chunks = (ids[start : start + _ROWS_AT_A_TIME] for start in range(0, len(ids), _ROWS_AT_A_TIME))
    return [each for chunk in chunks for each in _all(transaction, query, ids=chunk)]


def lock(transaction: Transaction, ids: Collection[str]) -> None:
    query = sa.select(decisions.c.id).where(decisions.c.id.in_(ids)).order_by(decisions.c.id)
    transaction.connection.execute(query.with_for_update(key_share=True)).all()


def update(transaction: Transaction, before: Decision, after: Decision) -> Decision:
    """Replaces `before`, which must have been read in this transaction."""
    transaction.insert(decisions, [_values(after)], on_conflict=upsert(decisions))
    steps = [(after.id, *_step_values(each)) for each in after.consultations if each not in before.consultations]
    transaction.insert(consultations, steps, on_conflict=upsert(consultations))
    transaction.delta.count(before, -1)
    transaction.delta.count(after)
    return after


def overdue(transaction: Transaction, limit: int) -> list[Decision]:
    query = sa.select(decisions).where(decisions.c.deadline <= transaction.now).order_by(decisions.c.deadline)
    if transaction.locks_rows:
        query = query.with_for_update(key_share=True, skip_locked=True)
    return _all(transaction, query.limit(limit))


def extend_deadlines(transaction: Transaction, steps: Collection[tuple[str, int]], deadline: int) -> None:
    """Moves the deadline of each decision whose consultation at that step is still open."""
    lock(transaction, {decision_id for decision_id, _ in steps})  # So that the next statement sees what they now are.
    still_open = sa.select(consultations.c.id).where(
        sa.tuple_(consultations.c.id, consultations.c.step).in_(steps), consultations.c.status == "pending"
    )
    transaction.connection.execute(decisions.update().where(decisions.c.id.in_(still_open)).values(deadline=deadline))


def recent(transaction: Transaction, limit: int) -> list[Recent]:
    """Returns the newest decisions, oldest first."""
    query = sa.select(*decisions.c[Recent._fields]).order_by(decisions.c.id.desc()).limit(limit)
    return list(map(Recent._make, reversed(transaction.connection.execute(query).all())))


def recent_endings(transaction: Transaction, limit: int) -> Sequence[sa.Row[str, str, str | None, int | None]]:
    """Returns the expert, status, failure and end of each of the newest consultations, newest first."""
    query = sa.select(*consultations.c["expert", "status", "failure", "ended_at"])
    return transaction.connection.execute(query.order_by(consultations.c.id.desc()).limit(limit)).all()


def newest_with_truth(transaction: Transaction) -> int | None:
    """Returns when the newest decision that has its truth was made."""
    query = sa.select(decisions.c.created_at).where(decisions.c.truth.is_not(None)).order_by(decisions.c.id.desc())
    made: int | None = transaction.connection.scalar(query.limit(1))
    return made


def every(transaction: Transaction, window: Window) -> Iterator[Decision]:
    """Yields the window's decisions, oldest first, with few in memory at a time."""
    return _stream(transaction, _within(decisions, window))


def asked_or_known(transaction: Transaction, window: Window) -> Iterator[Decision]:
    """Yields the window's deferrals, audits, and whatever else has its truth."""
    wanted = sa.or_(decisions.c.decision == "defer", decisions.c.audit.is_not(None), decisions.c.truth.is_not(None))
    return _stream(transaction, _within(decisions, window) & wanted)


def count(transaction: Transaction, window: Window) -> int:
    query = sa.select(sa.func.count()).select_from(decisions).where(_within(decisions, window))
    return transaction.connection.execute(query).scalar_one()


def fitted_names(transaction: Transaction, window: Window) -> list[str]:
    """Returns the fitted names of the experts that have answered."""
    query = sa.select(consultations.c.fitted_as).where(
        _within(consultations, window), consultations.c.label.is_not(None)
    )
    return sorted(transaction.connection.scalars(query.distinct()))


def newest_labelled_input(transaction: Transaction, window: Window) -> str | None:
    """Returns the id of the last case that has its input, and an expert's answer or the truth."""
    labelled = decisions.c.expert_label.is_not(None) | decisions.c.truth.is_not(None)
    query = sa.select(inputs.c.id).join(decisions).where(_within(inputs, window), labelled)
    newest: str | None = transaction.connection.scalar(query.order_by(inputs.c.id.desc()).limit(1))
    return newest


def audited_since(transaction: Transaction, first_id: str) -> str | None:
    """Returns the id after which every decision could reach an expert, or None if the model's last answer couldn't."""
    unaudited = sa.select(sa.func.max(decisions.c.id)).where(
        decisions.c.id > first_id, _BY_MODEL, decisions.c.audit_probability <= 0
    )
    if (last := transaction.connection.scalar(unaudited)) is None:
        return first_id
    # The deferrals that come next may be from before audits began, and would then stand for nothing but themselves.
    resumed: str | None = transaction.connection.scalar(
        sa.select(sa.func.min(decisions.c.id)).where(decisions.c.id > last, _BY_MODEL)
    )
    return resumed


def least_audit_chance(transaction: Transaction, after_id: str) -> float:
    """Returns the least chance of reaching an expert that any later decision had."""
    query = sa.select(sa.func.min(decisions.c.audit_probability)).where(decisions.c.id > after_id, _BY_MODEL)
    least: float | None = transaction.connection.scalar(query)
    return 1.0 if least is None else least


def from_rows(transaction: Transaction, rows: Sequence[sa.Row[Any]]) -> list[Decision]:
    """Returns the decisions of up to about a thousand of the table's rows, each with its consultations."""
    found = [Decision(**dict(zip(_COLUMNS, row, strict=True))) for row in rows]
    if asked := {each.id: each for each in found if each.decision == "defer" or each.audit}:
        for row in transaction.connection.execute(_STEPS, {"ids": list(asked)}).all():
            asked[row[0]].consultations += (_consultation(row[1:]),)
    return found


def _all(transaction: Transaction, query: sa.Executable, **values: object) -> list[Decision]:
    return from_rows(transaction, transaction.connection.execute(query, values).all())


def _consultation(values: Sequence[Any]) -> Consultation:
    return Consultation(**dict(zip(_STEP_COLUMNS, values, strict=True)))


def _within(table: sa.Table, window: Window) -> sa.ColumnElement[bool]:
    # Ids start with their time, so the primary key finds the window.
    started = table.c.id >= first_id_at(window.since)
    return started if window.until == ALL_TIME.until else started & (table.c.id < first_id_at(window.until))


def _stream(transaction: Transaction, wanted: sa.ColumnElement[bool]) -> Iterator[Decision]:
    query = sa.select(decisions).where(wanted).order_by(decisions.c.id).execution_options(yield_per=_ROWS_AT_A_TIME)
    with transaction.connection.execute(query) as rows:
        for some in rows.partitions():
            yield from from_rows(transaction, some)
