"""The review queue: a case for each input that waits for a person, with its leases and its history."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from model_store.spelling import fold
from service.accounting.decision import Decision
from service.errors import NotFoundError
from service.ledger import totals
from service.ledger.tables import actions, cases, leases
from service.ledger.transaction import Transaction

Order = Literal["oldest", "gain"]
ActionKind = Literal["skipped", "answered", "corrected", "unanswerable", "expired", "cancelled"]

_OPEN = cases.c.closed_at.is_(None)
# Each has a partial index, so a claim reads past only the cases that are leased or that its reviewer has dealt with.
_ORDERS = {"oldest": (cases.c.number,), "gain": (cases.c.minus_gain, cases.c.number)}
# Built once, since building a statement takes several times as long as running it.
_CLOSE = cases.update().where(cases.c.id == sa.bindparam("case_id"), _OPEN)


class Case(NamedTuple):
    number: int
    id: str
    minus_gain: float
    opened_at: int
    closed_at: int | None
    lease: str | None
    lease_expires_at: int
    reviewer: str | None
    step: int
    expert: str
    leased_at: int
    earlier_reviewers: str | None

    def follows_answer_by(self, reviewer: str) -> bool:
        return reviewer_list([reviewer]) in (self.earlier_reviewers or "")


class Lease(NamedTuple):
    """A lease that was given out, whether or not it still holds its case."""

    case_number: int
    lease: str
    reviewer: str


class Action(NamedTuple):
    """One entry in a case's history: who did what to it, and when."""

    at: int
    action: ActionKind
    reviewer: str | None
    label: str | None
    note: str | None


def reviewer_list(reviewers: Iterable[str]) -> str:
    """Puts each name between line breaks, so that SQL can find one. Case and spacing don't make another person."""
    return "".join(f"\n{' '.join(fold(name).split())}\n" for name in reviewers)


def open_for(transaction: Transaction, waiting: Sequence[Decision], gain: float | None = None) -> None:
    """Opens a case for each decision's last consultation. `gain` is for a later step, which has its own."""
    now = transaction.now
    rows = [
        (each.id, last.step, last.expert, -(each.gain if gain is None else gain), now, 0, _earlier_reviewers(each))
        for each in waiting
        for last in each.consultations[-1:]
    ]
    columns = ("id", "step", "expert", "minus_gain", "opened_at", "lease_expires_at", "earlier_reviewers")
    transaction.insert(cases, rows, columns=columns)


def open_first(transaction: Transaction, waiting: Sequence[tuple[str, str, float]]) -> None:
    """Opens a case for the first consultation of each new decision, given as its id, its team and its gain."""
    rows = [(decision_id, team, -gain) for decision_id, team, gain in waiting]
    shared = (("opened_at", transaction.now), ("lease_expires_at", 0))
    transaction.insert(cases, rows, columns=("id", "expert", "minus_gain"), shared=shared)


def of_decision(transaction: Transaction, decision_id: str) -> list[Case]:
    """Returns a decision's cases, oldest first. In a chain, each team that is asked has one of its own."""
    query = sa.select(cases).where(cases.c.id == decision_id).order_by(cases.c.step)
    query = query.with_for_update(key_share=True) if transaction.locks_rows else query
    if not (rows := transaction.connection.execute(query).all()):
        raise NotFoundError("there is no case with this id")
    return [Case(*row) for row in rows]


def next_free(
    transaction: Transaction,
    experts: Collection[str],
    order: Order,
    reviewer: str,
    *,
    only: str | None = None,
    skipped: bool = False,
    unless_skipped_since: int | None = None,
) -> Case | None:
    """Locks the first case that this reviewer may take.

    One that they hold comes only by id, and one that they skipped only by id or with `skipped`.
    `unless_skipped_since` passes over the cases that others have skipped since that time.
    """
    query, free = sa.select(cases).where(_OPEN, ~_follows_answer_by(reviewer)), ~_leased(transaction.now)
    if only is None:
        query = query.where(free)
    else:
        query = query.where(cases.c.id == only, free | (cases.c.reviewer == reviewer))
    if only is None and not skipped:
        query = query.where(~_skips(reviewer).where(actions.c.id == cases.c.id).exists())
    if unless_skipped_since is not None:
        by_others = (actions.c.action == "skipped") & (actions.c.reviewer != reviewer)
        query = query.where(
            ~sa.exists().where(actions.c.id == cases.c.id, by_others, actions.c.at > unless_skipped_since)
        )
    columns = _ORDERS[order] if only is None else ()

    def first(of: sa.Select[Any], expert: str) -> Case | None:
        # A query for each team, since one for several would have to sort all their cases.
        row = transaction.connection.execute(of.filter_by(expert=expert).order_by(*columns).limit(1)).first()
        return Case._make(row) if row else None

    if len(experts) > 1:  # A look with no lock, since one on a case that isn't taken would hide it from other claims.
        heads = filter(None, (first(query, each) for each in experts))
        experts = [each.expert for each in sorted(heads, key=attrgetter(*(each.name for each in _ORDERS[order])))]
    locking = query.with_for_update(key_share=True, skip_locked=only is None)
    return next(filter(None, (first(locking, each) for each in experts)), None)


def add_lease(transaction: Transaction, lease: Lease) -> None:
    transaction.connection.execute(leases.insert(), lease._asdict())


def leases_of(transaction: Transaction, steps: Collection[Case]) -> list[Lease]:
    query = sa.select(leases).where(leases.c.case_number.in_([each.number for each in steps]))
    return [Lease(*row) for row in transaction.connection.execute(query)]


def set_holder(transaction: Transaction, lease: Lease, expires_at: int) -> None:
    """Gives the case to a lease. With an `expires_at` of 0 it is free, and still says who had it last."""
    change = cases.update().values(
        lease=lease.lease, reviewer=lease.reviewer, leased_at=transaction.now, lease_expires_at=expires_at
    )
    transaction.connection.execute(change.where(cases.c.number == lease.case_number))


def close(transaction: Transaction, case_id: str) -> None:
    transaction.connection.execute(_CLOSE, {"case_id": case_id, "closed_at": transaction.now})


def oldest_opened_at(transaction: Transaction, expert: str) -> int | None:
    query = sa.select(cases.c.opened_at).where(_OPEN, cases.c.expert == expert).order_by(cases.c.number).limit(1)
    opened_at: int | None = transaction.connection.scalar(query)
    return opened_at


def taken_by_expert(transaction: Transaction, open_to: str | None = None) -> Counter[str]:
    """Counts the leased cases; with `open_to`, only those that this reviewer may take once they are free."""
    allowed = sa.true() if open_to is None else ~_follows_answer_by(open_to)
    return _count_open(transaction, _leased(transaction.now) & allowed)


def held_by(transaction: Transaction, reviewer: str, experts: Collection[str]) -> list[str]:
    query = sa.select(cases.c.id, cases.c.expert).where(_OPEN, _leased(transaction.now), cases.c.reviewer == reviewer)
    # Not in the query, which could then walk every open case of those experts.
    rows = transaction.connection.execute(query.where(~_follows_answer_by(reviewer)))
    return [case_id for case_id, expert in rows if expert in experts]


def skipped_by_expert(transaction: Transaction, reviewer: str) -> Counter[str]:
    return _count_open(transaction, cases.c.id.in_(_skips(reviewer)) & ~_follows_answer_by(reviewer))


def for_others_by_expert(transaction: Transaction, reviewer: str) -> Counter[str]:
    """Counts the open cases that follow an answer by this reviewer."""
    query = sa.select(cases.c.expert, sa.func.count()).where(_OPEN, _follows_answer_by(reviewer))
    return Counter(dict(transaction.connection.execute(query.group_by(cases.c.expert)).all()))


def add_action(
    transaction: Transaction,
    case_id: str,
    step: int,
    action: ActionKind,
    reviewer: str | None,
    label: str | None = None,
    *,
    note: str | None = None,
) -> None:
    row = case_id, step, *Action(transaction.now, action, reviewer, label, note)
    transaction.insert(actions, [row], columns=("id", "step", *Action._fields))
    if reviewer is not None and action != "cancelled":  # That is an operator's doing, and no review.
        totals.count_review(transaction, reviewer, action)


def annotate_last_action(transaction: Transaction, case_id: str, step: int, note: str) -> None:
    last = sa.select(sa.func.max(actions.c.number)).filter_by(id=case_id, step=step).scalar_subquery()
    transaction.connection.execute(actions.update().where(actions.c.number == last).values(note=note))


def history(transaction: Transaction, case_id: str, step: int | None = None) -> list[Action]:
    query = sa.select(*actions.c[Action._fields]).where(actions.c.id == case_id).order_by(actions.c.number)
    if step is not None:
        query = query.where(actions.c.step == step)
    return [Action(*row) for row in transaction.connection.execute(query)]


def _earlier_reviewers(decision: Decision) -> str | None:
    return (
        reviewer_list(each.reviewer for each in decision.consultations if each.reviewer and each.label is not None)
        or None
    )


def _follows_answer_by(reviewer: str) -> sa.ColumnElement[bool]:
    names = cases.c.earlier_reviewers
    return names.is_not(None) & names.contains(reviewer_list([reviewer]), autoescape=True)


def _leased(now: int) -> sa.ColumnElement[bool]:
    # A lease that starts over its own length from now was given before the clock was set back, and holds nothing.
    # One that starts sooner may be from a transaction that began just after this one.
    starts, ends = cases.c.leased_at, cases.c.lease_expires_at
    return cases.c.lease.is_not(None) & (ends > now) & (starts - now < ends - starts)


def _count_open(transaction: Transaction, condition: sa.ColumnElement[bool]) -> Counter[str]:
    # Not GROUP BY, which would have the database walk every open case in the order of its expert.
    return Counter(transaction.connection.scalars(sa.select(cases.c.expert).where(_OPEN, condition)))


def _skips(reviewer: str) -> sa.Select[str]:
    # Written out, since a partial index is used only by a query that repeats its condition.
    return sa.select(actions.c.id).where(
        actions.c.action == sa.literal_column("'skipped'"), actions.c.reviewer == reviewer
    )
