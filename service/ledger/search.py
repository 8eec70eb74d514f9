"""Finds decisions and cases, and samples their labels. A page or a sample costs the same in a ledger of any size."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from model_store.spelling import same
from service.accounting.breakdown import Labels, Reviewed, Sample
from service.accounting.decision import Decision, first_id_at
from service.ledger import totals
from service.ledger.decisions import from_rows
from service.ledger.tables import AUDITED, cases, consultations, decisions
from service.ledger.totals import Window
from service.ledger.transaction import Transaction
from service.scheduling.clock import MINUTE

ROWS_SEARCHED = 20_000
ROWS_SAMPLED = 20_000

_Condition = sa.ColumnElement[bool]
_OWN_GAIN = sa.func.coalesce(decisions.c.plain_gain, decisions.c.gain)
# A blank bundle's decisions have no label to compare, or only a guess, as `Decision.is_guess` tells.
_IS_NO_GUESS = (_OWN_GAIN != 1) | (decisions.c.expert_accuracy != 1) | decisions.c.risk.is_not(None)
_MODELS_OWN: list[sa.ColumnElement[Any]] = [
    *decisions.c["id", "created_at", "model_label"],
    decisions.c.reason.not_in(["gain_below_threshold", "audit"]).label("hard"),
]


@dataclass(frozen=True, kw_only=True)
class Search:
    """Filters for decisions. One must meet all that aren't None."""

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
    """Filters for open cases. One must meet all that aren't None."""

    ids: Sequence[str] | None
    reference: str | None
    expert: str | None
    model_version: int | None
    since: int | None
    until: int | None


def open_cases(transaction: Transaction, search: CaseSearch) -> list[tuple[str, int]]:
    """Returns the id and step of each open case that matches."""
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


def with_references(
    transaction: Transaction, references: Collection[str], client: str | None, limit: int
) -> dict[str, dict[str, str]]:
    """Returns, by reference, the id and client of each decision that has it, oldest first.

    A reference may be shared by any number, so those beyond the `limit` may be left out.
    """
    if not references:
        return {}
    row, most = decisions.c, limit * len(references)
    query = sa.select(row.reference, row.id, row.client).where(row.reference.in_(references))
    query = query if client is None else query.filter_by(client=client)
    rows = transaction.connection.execute(query.order_by(row.reference, row.id).limit(most)).all()
    found: dict[str, dict[str, str]] = {}
    for reference, decision_id, sender in rows:
        found.setdefault(reference, {})[decision_id] = sender
    if len(rows) < most:
        return found
    # The query was cut short, perhaps inside a reference's decisions.
    crowded = {reference for reference, its in found.items() if len(its) >= limit}
    return found | with_references(transaction, set(references) - crowded, client, limit)


def page(transaction: Transaction, search: Search, before: str | None, limit: int) -> tuple[list[Decision], str | None]:
    """Returns matches, newest first, and where the next page starts.

    A page may be short or empty, and is the last only when that start is None.
    """
    ids, newest_first = decisions.c.id, decisions.c.id.desc()
    # One bound at each end, or SQLite may seek to the looser of two.
    ends = [each for each in (before, _id_at(search.until)) if each is not None]
    stretch = [_narrowest_index(search), *([ids < min(ends)] if ends else [])]
    first = _id_at(search.since) or ""
    ahead = sa.select(ids).where(*stretch, ids >= first).order_by(newest_first)
    last = transaction.connection.scalar(ahead.offset(ROWS_SEARCHED).limit(1))
    query = sa.select(decisions).where(*stretch, ids >= (last or first), *_conditions(search)).order_by(newest_first)
    rows = transaction.connection.execute(query.limit(limit + 1)).all()
    found = [each for each in from_rows(transaction, rows[:limit]) if _labels_match(search, each)]
    return found, rows[limit - 1].id if len(rows) > limit else last


def first_gains(transaction: Transaction, version: int, limit: int) -> dict[str, float]:
    """Returns the graph's own gain for each of a version's earliest decisions that are still kept, by id."""
    query = (
        sa.select(decisions.c.id, _OWN_GAIN)
        .where(decisions.c.id >= first_id_at(totals.first_minute(transaction, model_version=version)))
        .filter_by(model_version=version)
    )
    return dict(transaction.connection.execute(query.order_by(decisions.c.id).limit(limit)).all())


def sample_with_truth(transaction: Transaction, window: Window) -> Sample:
    """Returns the labels of the window's latest decisions whose truth is known."""
    known = sa.select(*_MODELS_OWN, *decisions.c["truth", "label"]).where(decisions.c.truth.is_not(None), _IS_NO_GUESS)
    latest = _latest(known, decisions.c.id, window)
    query = sa.select(*latest.c, *consultations.c["status", "reviewer", "label"])
    rows = transaction.connection.execute(query.outerjoin(consultations, consultations.c.id == latest.c.id)).all()
    labels, reviewed = {}, []
    for key, _, model, hard, truth, final, status, reviewer, answer in rows:
        # Under `--expert none`, the final label is the one that the caller reported.
        if key not in labels or status == "unanswered":
            labels[key] = Labels(truth, model, answer if status == "unanswered" else final, hard)
        if reviewer is not None and answer is not None:
            reviewed.append(Reviewed(reviewer, answer, model, truth))
    oldest = min(row[1] for row in rows) if len(labels) == ROWS_SAMPLED else None
    return _sample(transaction, window, oldest, list(labels.values()), reviewed)


def sample_with_answers(transaction: Transaction, window: Window) -> Sample:
    """Returns the labels of the window's latest consultations. In a chain, the last answer is the reference."""
    latest = _latest(sa.select(*consultations.c["id", "reviewer", "label"]), consultations.c.id, window)
    query = sa.select(*_MODELS_OWN, decisions.c.expert_label, *latest.c["reviewer", "label"])
    joined = query.join_from(latest, decisions, latest.c.id == decisions.c.id).where(_IS_NO_GUESS)
    rows: Sequence[Sequence[Any]] = transaction.connection.execute(joined).all()
    labels, reviewed = {}, []
    for key, _, model, hard, last, reviewer, answer in rows:
        if last is not None:
            labels[key] = Labels(last, model, None, hard)
        if reviewer is not None and answer is not None:
            reviewed.append(Reviewed(reviewer, answer, model, None))
    oldest = min(row[1] for row in rows) if len(rows) == ROWS_SAMPLED else None
    return _sample(transaction, window, oldest, list(labels.values()), reviewed)


def _latest(query: sa.Select[*tuple[Any, ...]], ids: sa.ColumnElement[str], window: Window) -> sa.Subquery:
    within = query.where(ids >= first_id_at(window.since), ids < first_id_at(window.until))
    return within.order_by(ids.desc()).limit(ROWS_SAMPLED).subquery()


def _sample(
    transaction: Transaction, window: Window, oldest: int | None, labels: list[Labels], reviewed: list[Reviewed]
) -> Sample:
    """Adds the traffic that the rows cover. `oldest` is where the bound cut the window short, if it did."""
    covered = window if oldest is None else Window(oldest - oldest % MINUTE, window.until)
    sums, evidence = totals.overall(transaction, covered), totals.evidence(transaction, covered)
    hard = sums.deferred - evidence["deferred_audit_checked"].observed + evidence["held"].observed
    return Sample(labels, reviewed, sums.requests, hard, oldest)


def _id_at(moment: int | None) -> str | None:
    return None if moment is None else first_id_at(max(0, moment))


def _narrowest_index(search: Search) -> _Condition:
    """Selects the index to walk. Only its rows count towards ROWS_SEARCHED, so an old reference is found at once."""
    if search.reference is not None:
        return decisions.c.reference == search.reference
    if search.wrong is not None:
        return decisions.c.truth.is_not(None)
    return sa.literal_column(AUDITED, sa.Boolean) if search.audited else sa.true()


def _conditions(search: Search) -> Iterator[_Condition]:
    row = decisions.c
    yield from (row[name] == value for name, value in search.columns.items())
    if search.audited is not None:
        yield sa.literal_column(AUDITED if search.audited else f"NOT {AUDITED}", sa.Boolean)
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
    """Checks the labels again, since the database can't tell two spellings of one class from two classes."""
    disagreed = not same(decision.expert_label, decision.model_label)
    return search.wrong in (None, decision.wrong) and search.disagreed in (None, disagreed)
