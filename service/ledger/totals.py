"""Running totals, kept in the same transaction as the decisions. A decision counts at the time that it was made."""

from collections import Counter, defaultdict
from dataclasses import astuple, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from service.accounting.accuracy import Evidence, Finding
from service.accounting.consultation import Consultation
from service.accounting.totals import EXPERT_FIELDS, TOTALS_FIELDS, ExpertTotals, Totals
from service.ledger import meters, tables
from service.ledger.buckets import ALL_TIME, Window, adding, additions, between, covering, sums
from service.ledger.engines.direct import Rows
from service.ledger.meters import Meter
from service.ledger.tables import totals
from service.ledger.transaction import Transaction
from service.policy.budget import Allowance, period_of
from service.policy.policy import Cap, Policy, PolicyVersion, SpendCap
from service.policy.preview import PREVIEW_ROWS
from service.policy.routing import Capacity
from service.policy.team import Team
from service.scheduling.clock import HOUR

__all__ = [
    "ALL_TIME",
    "Window",
    "allowance",
    "by_expert",
    "by_step",
    "by_version",
    "capacity",
    "cases_closed",
    "changes",
    "evidence",
    "overall",
    "reserve",
    "reserve_call",
]

_expert_amounts = attrgetter(*EXPERT_FIELDS)
_amounts = attrgetter(*TOTALS_FIELDS)
_SUMS = sums(totals)
_OVERALL = sa.select(*_SUMS).where(covering(totals, ALL_TIME))
# Sums of money gather rounding, as `Allowance.spent` allows for too.
_ROUNDING = 1e-6


def changes(transaction: Transaction) -> list[Rows]:
    """What the transaction adds to each table of totals."""
    changed: list[tuple[sa.Table, list[Any]]] = [
        (totals, [(key, _amounts(each)) for key, each in transaction.changes.items()]),
        (tables.expert_totals, [(key, _expert_amounts(each)) for key, each in transaction.by_expert.items()]),
        (tables.evidence, [(key, astuple(each)) for key, each in transaction.findings.items()]),
    ]
    added = [additions(table, amounts) for table, amounts in changed if amounts]
    # A service with no keys has no clients to limit.
    used = [(HOUR, hour, client, n, 0) for (hour, client), n in transaction.reserved_by_client.items() if client and n]
    used += [(0, 0, client, 0, size) for client, size in transaction.stored_by_client.items() if client and size]
    return [*added, adding(tables.client_totals, used)] if used else added


def overall(transaction: Transaction, window: Window = ALL_TIME) -> Totals:
    query = _OVERALL if window == ALL_TIME else sa.select(*_SUMS).where(covering(totals, window))
    return Totals(*transaction.connection.execute(query).one())


def by_expert(transaction: Transaction, window: Window = ALL_TIME) -> dict[str, ExpertTotals]:
    return {row[0]: ExpertTotals(*row[1:]) for row in transaction.connection.execute(_by_expert(window))}


@lru_cache(4)  # Every claim reads it, and building the query takes longer than running it.
def _by_expert(window: Window) -> sa.Select[Any]:
    table = tables.expert_totals
    query = sa.select(table.c.expert, *sums(table)).where(covering(table, window))
    return query.group_by(table.c.expert).order_by(table.c.expert)


def allowance(transaction: Transaction, cap: Cap | SpendCap, expert: str | None = None) -> Allowance:
    """Of one expert, or of them all. Money is at its worst case."""
    readings = meters.read(transaction.connection, _meters(transaction, cap, expert, at_most=True))
    return _allowance(transaction, cap, sum(readings.values()))


def capacity(transaction: Transaction, policy: Policy, team: Team) -> Capacity:
    """Without what the transaction itself has added. It costs one query, or none if no limit is set."""
    everyone = team.everyone
    counts = {None: policy.max_consultations} | {name: policy.of_expert(name).max_consultations for name in everyone}
    purses = {None: policy.max_spend} | {name: policy.of_expert(name).max_spend for name in everyone}
    limits = {name: each.max_cases for name, each in everyone.items() if each.max_cases is not None}
    caps = [(cap, name) for name, cap in [*counts.items(), *purses.items()] if cap]
    wanted = [meter for each in caps for meter in _meters(transaction, *each)]
    wanted += [meter for name, cap in purses.items() if cap for meter in _meters(transaction, cap, name, at_most=True)]
    transaction.readings |= meters.read(transaction.connection, [*wanted, *map(_open_cases, limits)])

    def left(name: str | None, cap: Cap | SpendCap) -> Allowance:
        used, at_most = (
            sum(transaction.readings[each] for each in _meters(transaction, cap, name, at_most=worst))
            for worst in (False, True)
        )
        return replace(_allowance(transaction, cap, used), used_at_most=at_most if isinstance(cap, SpendCap) else 0)

    return Capacity(
        left(None, policy.max_consultations) if policy.max_consultations else None,
        {name: left(name, cap) for name, cap in counts.items() if cap and name is not None},
        {name: limit - transaction.readings[_open_cases(name)] for name, limit in limits.items()},
        {name: left(name, cap) for name, cap in purses.items() if cap},
        {name: each.quote(None).plus(policy.price_of(name)) for name, each in everyone.items()},
    )


def reserve(transaction: Transaction, left: Capacity, expert: str) -> None:
    """Takes one consultation from `left`, and makes the commit depend on there still being room for it."""
    left.take(expert, quote := left.quotes[expert])
    caps = [(None, left.overall), (expert, left.allowances.get(expert))]
    caps += [(name, left.purses[name].for_call(quote)) for name in (None, expert) if name in left.purses]
    for name, cap in caps:
        if cap and cap.each > 0:
            slack = max(cap.allowed - cap.used, 0) + _ROUNDING * cap.each
            transaction.count_on(_meters(transaction, cap.cap, name)[0], slack)
        if cap and cap.each_at_most > 0:
            slack = max(cap.cap.amount - cap.used_at_most, 0) + _ROUNDING * cap.each_at_most
            transaction.count_on(_meters(transaction, cap.cap, name, at_most=True)[0], slack)
    if expert in left.room:
        transaction.count_on(_open_cases(expert), left.room[expert])


def reserve_call(transaction: Transaction, current: PolicyVersion, before: Consultation, after: Consultation) -> bool:
    """Whether the caps in money, as they now are, have room for the consultation's worst case with its next call.

    Pacing has had its say when the consultation was opened. If there is room, the commit depends on it staying.
    """
    more, expert, slacks = after.worst_case - before.worst_case, after.expert, {}
    for name, cap in [(None, current.policy.max_spend), (expert, current.policy.of_expert(expert).max_spend)]:
        if cap is None or after.worst_case == 0:
            continue
        # It counts in the period in which it was opened, which may have ended while it waited.
        since, until = period_of(after.opened_at, cap.per)
        counted = _meters(transaction, cap, name, at_most=True)
        meter = counted[0]._replace(since=since, until=until)
        counted = counted if meter in counted else [meter]
        unread = [each for each in counted if each not in transaction.readings]
        transaction.readings |= meters.read(transaction.connection, unread)
        used = sum(transaction.readings[each] for each in counted) + sum(
            change.money_at_most
            for (minute, whose), change in transaction.by_expert.items()
            if since <= minute < until and name in (None, whose)
        )
        slacks[meter] = cap.amount - used - more + _ROUNDING * after.worst_case
    if any(slack < 0 for slack in slacks.values()):
        return False
    if more > 0:
        transaction.policy_version = current.version
        for meter, slack in slacks.items():
            transaction.count_on(meter, slack)
    return True


def cases_closed(transaction: Transaction, team: Team, since: int) -> Counter[str]:
    """By each team whose queue has a limit, since the oldest of the decisions that a preview replays."""
    if not (limits := [each.max_cases for each in team.members if each.max_cases is not None]):
        return Counter()
    # Older cases were closed before then, unless they were still open, which the limits bound.
    cases, most = tables.cases, PREVIEW_ROWS * len(team.queues) + sum(limits)
    newest = sa.select(cases.c.expert, cases.c.closed_at).order_by(cases.c.number.desc()).limit(most).subquery()
    return Counter(transaction.connection.scalars(sa.select(newest.c.expert).where(newest.c.closed_at >= since)))


def _meters(transaction: Transaction, cap: Cap | SpendCap, expert: str | None, *, at_most: bool = False) -> list[Meter]:
    """New consultations add to the first."""
    amount = "reserved" if isinstance(cap, Cap) else "money_at_most" if at_most else "money_reserved"
    table = tables.expert_totals.name
    return [Meter(table, amount, "expert", expert, HOUR, *period) for period in transaction.periods(cap.per)]


def _open_cases(expert: str) -> Meter:
    return Meter(tables.expert_totals.name, "open_cases", "expert", expert, 0, 0, 1)


def _allowance(transaction: Transaction, cap: Cap | SpendCap, used: float) -> Allowance:
    """At the oldest clock's pace, so that a step forward earns nothing."""
    paced = Allowance.at(transaction.times(cap.per)[0], cap, round(used) if isinstance(cap, Cap) else used)
    return replace(paced, since=period_of(transaction.now, cap.per)[0])


def by_version(transaction: Transaction, window: Window) -> dict[int, Totals]:
    return _grouped(transaction, totals.c.model_version, covering(totals, window))


def by_step(transaction: Transaction, window: Window, span: int) -> dict[int, Totals]:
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


def _grouped(transaction: Transaction, key: sa.ColumnElement[int], rows: sa.ColumnElement[bool]) -> dict[int, Totals]:
    query = sa.select(key, *_SUMS).where(rows).group_by(key).order_by(key)
    return {row[0]: Totals(*row[1:]) for row in transaction.connection.execute(query)}
