"""Which candidate is the shadow, and what it has scored. Its results are only appended and added, and read nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

import sqlalchemy as sa

from model_store.spelling import same
from service.accounting.decision import first_id_at
from service.accounting.shadow import (
    SHADOW_FIELDS,
    Change,
    Comparison,
    LabelPair,
    ShadowTotals,
    TruthGroup,
    compare,
)
from service.ledger.engines.driver import upsert
from service.ledger.tables import decisions, shadow_pairs, shadow_totals, shadows
from service.ledger.transaction import Transaction

# These bound a read, however large the ledger is.
_TRUTHS_READ = 20_000
_PAIRS_READ = 10_000
_CHOICES_READ = 20
_VERSIONS_SHOWN = 3
_CHANGES_SHOWN = 5

_NEWEST = sa.select(shadows).order_by(shadows.c.number.desc()).limit(1)
_ADDING = upsert(shadow_totals, added=tuple(SHADOW_FIELDS))


class ShadowChoice(NamedTuple):
    """One setting of a candidate as the shadow."""

    number: int
    reference: str  # Always with its version.
    set_at: int
    set_by: str | None  # None for the flag.
    cleared_at: int | None = None
    problem: str | None = None
    problem_at: int | None = None


def newest(transaction: Transaction) -> ShadowChoice | None:
    """Returns the newest choice, which is in force unless it has been cleared."""
    row = transaction.connection.execute(_NEWEST).first()
    return ShadowChoice(*row) if row else None


def since_decision(transaction: Transaction, decision_id: str) -> list[str]:
    """Returns each candidate that has been the shadow at some time since a decision was made, the newest first."""
    found = []
    for choice in map(ShadowChoice._make, transaction.connection.execute(_NEWEST.limit(_CHOICES_READ)).all()):
        if choice.cleared_at is None or decision_id < first_id_at(choice.cleared_at + 1):
            found.append(choice.reference)
        if first_id_at(choice.set_at + 1) <= decision_id:  # It had replaced all the earlier ones by then.
            break
    return found


def last_from_flag(transaction: Transaction) -> str | None:
    row = transaction.connection.execute(_NEWEST.where(shadows.c.set_by.is_(None))).first()
    return row.reference if row else None


def choose(transaction: Transaction, reference: str, set_by: str | None) -> ShadowChoice:
    """Makes a candidate the shadow. Choosing the one that is in force keeps its figures."""
    before = newest(transaction)
    if before and before.cleared_at is None and before.reference == reference:
        if set_by is None:  # The flag has now been seen, and mustn't undo a later change.
            _update(transaction, before.number, set_by=None)
        return before
    choice = ShadowChoice(before.number + 1 if before else 1, reference, transaction.now, set_by)
    transaction.connection.execute(shadows.insert(), choice._asdict())
    return choice


def clear(transaction: Transaction) -> ShadowChoice | None:
    if (before := newest(transaction)) and before.cleared_at is None:
        _update(transaction, before.number, cleared_at=transaction.now)
    return newest(transaction)


def note_problem(transaction: Transaction, number: int, problem: str) -> None:
    _update(transaction, number, problem=problem, problem_at=transaction.now)


def _update(transaction: Transaction, number: int, **values: object) -> None:
    transaction.connection.execute(shadows.update().where(shadows.c.number == number).values(values))


def append(
    transaction: Transaction, number: int, pairs: Sequence[LabelPair], by_version: Mapping[int, ShadowTotals]
) -> None:
    """Stores a shadow's labels, and adds to its totals beside each served version."""
    transaction.insert(shadow_pairs, [(*each, number) for each in pairs])
    sums = [(number, version, transaction.now, *astuple(by_version[version])) for version in sorted(by_version)]
    transaction.insert(shadow_totals, sums, on_conflict=_ADDING)


def comparisons(transaction: Transaction, choice: ShadowChoice) -> list[Comparison]:
    """Compares the shadow with each version that has been served beside it, the latest first."""
    latest_first = shadow_totals.c.updated_at.desc(), shadow_totals.c.served_version.desc()
    query = sa.select(shadow_totals).filter_by(shadow=choice.number).order_by(*latest_first).limit(_VERSIONS_SHOWN)
    found = []
    for _, version, updated_at, *sums in transaction.connection.execute(query).all():
        scored = _IdRange(choice.number, version, first_id_at(choice.set_at), first_id_at(updated_at + 1))
        checked, changes = _checked(transaction, scored), _changes(transaction, scored)
        found.append(compare(version, ShadowTotals(*sums), checked, changes))
    return found


class _IdRange(NamedTuple):
    """The decisions that one shadow may have scored beside one served version."""

    shadow: int
    served_version: int
    first_id: str
    last_id: str

    def holds(self, ids: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        return sa.and_(ids >= self.first_id, ids < self.last_id)


def _checked(transaction: Transaction, scored: _IdRange) -> list[TruthGroup]:
    truths = (
        sa.select(*decisions.c["id", "truth", "model_version"])
        .where(decisions.c.truth.is_not(None), scored.holds(decisions.c.id))
        .order_by(decisions.c.id.desc())
        .limit(_TRUTHS_READ)
        .subquery()
    )
    alike = *shadow_pairs.c["served_label", "label", "served_deferred"], truths.c.truth
    query = (
        sa.select(*alike, sa.func.count())
        .join_from(truths, shadow_pairs, truths.c.id == shadow_pairs.c.id)
        .where(shadow_pairs.c.shadow == scored.shadow, truths.c.model_version == scored.served_version)
        .group_by(*alike)
    )
    return [TruthGroup._make(row) for row in transaction.connection.execute(query)]


def _changes(transaction: Transaction, scored: _IdRange) -> list[Change]:
    recent = (
        sa.select(shadow_pairs)
        .where(scored.holds(shadow_pairs.c.id))
        .order_by(shadow_pairs.c.id.desc())
        .limit(_PAIRS_READ)
        .subquery()
    )
    labels = recent.c.served_label, recent.c.label
    query = (
        sa.select(*labels, sa.func.count())
        .join_from(recent, decisions, recent.c.id == decisions.c.id)
        .where(recent.c.served_label != recent.c.label, recent.c.shadow == scored.shadow)
        .where(decisions.c.model_version == scored.served_version)
        .group_by(*labels)
        .order_by(sa.func.count().desc(), *labels)
    )
    rows = [row for row in transaction.connection.execute(query) if not same(row[0], row[1])]
    return [Change(served=served, shadow=shadow, requests=count) for served, shadow, count in rows[:_CHANGES_SHOWN]]
