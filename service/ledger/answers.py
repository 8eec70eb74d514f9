"""Who said what about a window's latest decisions. Each read is bounded, however large the ledger is."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from service.accounting.breakdown import Labels, Reviewed, Sample
from service.accounting.decision import first_id_at
from service.ledger import totals
from service.ledger.buckets import Window
from service.ledger.tables import consultations, decisions
from service.ledger.transaction import Transaction
from service.scheduling.clock import MINUTE

MOST_ROWS = 20_000

_HAS_LABEL = decisions.c.model_label != ""  # A blank bundle's decisions have none to compare.
_MODELS_OWN: list[sa.ColumnElement[Any]] = [
    *decisions.c["id", "created_at", "model_label"],
    (decisions.c.reason != "gain_below_threshold").label("hard"),
]


def with_truth(transaction: Transaction, window: Window) -> Sample:
    known = sa.select(*_MODELS_OWN, *decisions.c["truth", "label"]).where(decisions.c.truth.is_not(None), _HAS_LABEL)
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
    oldest = min(row[1] for row in rows) if len(labels) == MOST_ROWS else None
    return _sample(transaction, window, oldest, list(labels.values()), reviewed)


def with_answers(transaction: Transaction, window: Window) -> Sample:
    """In a chain, the model is compared with the last expert that answered."""
    latest = _latest(sa.select(*consultations.c["id", "reviewer", "label"]), consultations.c.id, window)
    query = sa.select(*_MODELS_OWN, decisions.c.expert_label, *latest.c["reviewer", "label"])
    joined = query.join_from(latest, decisions, latest.c.id == decisions.c.id).where(_HAS_LABEL)
    rows: Sequence[Sequence[Any]] = transaction.connection.execute(joined).all()
    labels, reviewed = {}, []
    for key, _, model, hard, last, reviewer, answer in rows:
        if last is not None:
            labels[key] = Labels(last, model, None, hard)
        if reviewer is not None and answer is not None:
            reviewed.append(Reviewed(reviewer, answer, model, None))
    oldest = min(row[1] for row in rows) if len(rows) == MOST_ROWS else None
    return _sample(transaction, window, oldest, list(labels.values()), reviewed)


def _latest(query: sa.Select[*tuple[Any, ...]], ids: sa.ColumnElement[str], window: Window) -> sa.Subquery:
    within = query.where(ids >= first_id_at(window.since), ids < first_id_at(window.until))
    return within.order_by(ids.desc()).limit(MOST_ROWS).subquery()


def _sample(
    transaction: Transaction, window: Window, oldest: int | None, labels: list[Labels], reviewed: list[Reviewed]
) -> Sample:
    """`oldest` is where the bound cut the window short, if it did."""
    covered = window if oldest is None else Window(oldest - oldest % MINUTE, window.until)
    tally, held = totals.overall(transaction, covered), totals.evidence(transaction, covered)["held"].observed
    return Sample(labels, reviewed, tally.requests, tally.deferred + held, oldest)
