"""Finds decisions, with a bounded amount of work for each page however large the ledger is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from model_store.spelling import same
from service.accounting.decision import Decision, first_id_at
from service.ledger.decisions import whole
from service.ledger.tables import cases, consultations, decisions
from service.ledger.transaction import Transaction

ROWS_SEARCHED = 20_000
_Condition = sa.ColumnElement[bool]


@dataclass(frozen=True, kw_only=True)
class Search:
    """A decision must meet all that isn't None."""

    reference: str | None = None
    since: int | None = None
    until: int | None = None
    audited: bool | None = None
    wrong: bool | None = None
    disagreed: bool | None = None
    columns: Mapping[str, object] = field(default_factory=dict)
    consulted: Mapping[str, object] = field(default_factory=dict)  # Columns of any one of its consultations.


@dataclass(frozen=True, kw_only=True)
class CaseSearch:
    """A case must meet all that isn't None."""

    ids: Sequence[str] | None
    reference: str | None
    expert: str | None
    model_version: int | None
    since: int | None
    until: int | None


def open_cases(transaction: Transaction, search: CaseSearch) -> list[tuple[str, int]]:
    """Each one's id and step."""
    row = cases.c
    conditions: list[_Condition | None] = [
        None if search.ids is None else row.id.in_(search.ids),
        None if search.expert is None else row.expert == search.expert,
        None if search.since is None else row.opened_at >= search.since,
        None if search.until is None else row.opened_at < search.until,
        None if search.reference is None else decisions.c.reference == search.reference,
        None if search.model_version is None else decisions.c.model_version == search.model_version,
    ]
    query = sa.select(row.id, row.step).join(decisions).where(row.closed_at.is_(None))
    found = transaction.connection.execute(query.where(*(each for each in conditions if each is not None)))
    return [(case_id, step) for case_id, step in found]


def with_reference(transaction: Transaction, reference: str, client: str | None, limit: int) -> dict[str, str]:
    """Each decision's id and client, oldest first."""
    query = sa.select(decisions.c.id, decisions.c.client).filter_by(reference=reference).order_by(decisions.c.id)
    query = query if client is None else query.filter_by(client=client)
    return {row.id: row.client for row in transaction.connection.execute(query.limit(limit))}


def page(transaction: Transaction, search: Search, before: str | None, limit: int) -> tuple[list[Decision], str | None]:
    """Newest first, and where the next page starts. A page may be short or empty, and is the last only with None."""
    ids, newest_first = decisions.c.id, decisions.c.id.desc()
    # One bound at each end, or SQLite may seek to the looser of two.
    ends = [each for each in (before, _id_at(search.until)) if each is not None]
    stretch = [_narrowest_index(search), *([ids < min(ends)] if ends else [])]
    first = _id_at(search.since) or ""
    ahead = sa.select(ids).where(*stretch, ids >= first).order_by(newest_first)
    last = transaction.connection.scalar(ahead.offset(ROWS_SEARCHED).limit(1))
    query = sa.select(decisions).where(*stretch, ids >= (last or first), *_conditions(search)).order_by(newest_first)
    rows = transaction.connection.execute(query.limit(limit + 1)).all()
    found = [each for each in whole(transaction, rows[:limit]) if _labels_match(search, each)]
    return found, rows[limit - 1].id if len(rows) > limit else last


def _id_at(moment: int | None) -> str | None:
    return None if moment is None else first_id_at(max(0, moment))


def _narrowest_index(search: Search) -> _Condition:
    """Only the rows in it count towards ROWS_SEARCHED, so a reference is found at once, however old."""
    if search.reference is not None:
        return decisions.c.reference == search.reference
    if search.wrong is not None:
        return decisions.c.truth.is_not(None)
    return decisions.c.audit.is_not(None) if search.audited else sa.true()


def _conditions(search: Search) -> Iterator[_Condition]:
    row = decisions.c
    yield from (row[name] == value for name, value in search.columns.items())
    if search.audited is not None:
        yield row.audit.is_not(None) if search.audited else row.audit.is_(None)
    if search.wrong is not None:
        yield from _may_differ(sa.func.coalesce(row.label, row.expert_label), row.truth, search.wrong)
    if search.disagreed is not None:
        yield from _may_differ(row.expert_label, sa.func.nullif(row.model_label, ""), search.disagreed)
    if search.consulted:
        steps = [consultations.c[name] == value for name, value in search.consulted.items()]
        yield sa.exists().where(consultations.c.id == row.id, *steps)


def _may_differ(one: sa.ColumnElement[str], other: sa.ColumnElement[str], differ: bool) -> list[_Condition]:
    return [one != other] if differ else [one.is_not(None), other.is_not(None)]


def _labels_match(search: Search, decision: Decision) -> bool:
    """The database can't tell two spellings of one class from two classes."""
    disagreed = not same(decision.expert_label, decision.model_label)
    return search.wrong in (None, decision.wrong) and search.disagreed in (None, disagreed)
