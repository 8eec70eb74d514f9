"""How much of each cap and quota is used, and the reservations that keep a transaction within them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from service.accounting.consultation import Consultation
from service.ledger import tables
from service.ledger.engines.driver import Meter, read_meters
from service.ledger.keys import Quota
from service.ledger.transaction import Transaction
from service.policy.budget import Allowance, period_of
from service.policy.policy import Cap, Period, Policy, PolicyVersion, SpendCap
from service.policy.preview import PREVIEW_ROWS
from service.policy.routing import Capacity
from service.policy.team import Team
from service.scheduling.clock import HOUR

# Sums of money gather rounding, as `Allowance.spent` allows for too.
_ROUNDING = 1e-6


class QuotaUsage:
    """A client's use in one transaction, whose commit depends on there still being room for what it takes."""

    def __init__(self, transaction: Transaction, client: str, quota: Quota) -> None:
        self._conditions, self._quota = transaction.conditions, quota
        table, counted = tables.client_totals.name, periods(transaction, quota.per or "hour")
        reserved = [Meter(table, "reserved", "client", client, HOUR, *period) for period in counted]
        self._reserved = reserved[0]
        self._stored = Meter(table, "stored_bytes", "client", client, 0, 0, 1)
        readings = _read(transaction, [*reserved, self._stored])
        self.consultations = round(sum(readings[each] for each in reserved))
        self.stored_bytes = round(readings[self._stored])

    @property
    def can_consult(self) -> bool:
        return self._quota.max_consultations is None or self.consultations < self._quota.max_consultations

    def has_room(self, size: int) -> bool:
        return self._quota.max_stored_bytes is None or self.stored_bytes + size <= self._quota.max_stored_bytes

    def consult(self) -> None:
        self.consultations += 1
        if (most := self._quota.max_consultations) is not None:
            self._conditions.require_room(self._reserved, most - self.consultations)

    def settle(self, ended: Consultation) -> None:
        """Gives back the place of a consultation that wasn't charged, if it was opened in this period."""
        self.consultations -= not ended.charged and ended.opened_at >= self._reserved.since

    def store(self, size: int) -> None:
        self.stored_bytes += size
        if (most := self._quota.max_stored_bytes) is not None:
            self._conditions.require_room(self._stored, most - self.stored_bytes)


def allowance(transaction: Transaction, cap: Cap | SpendCap, expert: str | None = None) -> Allowance:
    """Returns what a cap allows, for one expert or for them all. Money is at its worst case."""
    readings = read_meters(transaction.connection, _meters(transaction, cap, expert, at_most=True))
    return _allowance(transaction, cap, sum(readings.values()))


def capacity(transaction: Transaction, policy: Policy, team: Team) -> Capacity:
    """Returns what is left under the limits, before this transaction. It costs one query, or none with no limit."""
    everyone = team.everyone
    counts = {None: policy.max_consultations} | {name: policy.of_expert(name).max_consultations for name in everyone}
    spend_caps = {None: policy.max_spend} | {name: policy.of_expert(name).max_spend for name in everyone}
    limits = {name: each.max_cases for name, each in everyone.items() if each.max_cases is not None}
    caps = [(cap, name) for name, cap in [*counts.items(), *spend_caps.items()] if cap]
    wanted = [meter for each in caps for meter in _meters(transaction, *each)]
    wanted += [
        meter for name, cap in spend_caps.items() if cap for meter in _meters(transaction, cap, name, at_most=True)
    ]
    readings = _read(transaction, [*wanted, *map(_open_cases, limits)])

    def left(name: str | None, cap: Cap | SpendCap) -> Allowance:
        used, at_most = (
            sum(readings[each] for each in _meters(transaction, cap, name, at_most=worst)) for worst in (False, True)
        )
        return replace(_allowance(transaction, cap, used), used_at_most=at_most if isinstance(cap, SpendCap) else 0)

    return Capacity(
        left(None, policy.max_consultations) if policy.max_consultations else None,
        {name: left(name, cap) for name, cap in counts.items() if cap and name is not None},
        {name: limit - readings[_open_cases(name)] for name, limit in limits.items()},
        {name: left(name, cap) for name, cap in spend_caps.items() if cap},
        {name: each.quote(None).plus(policy.price_of(name)) for name, each in everyone.items()},
    )


def reserve(transaction: Transaction, left: Capacity, expert: str) -> None:
    """Takes one consultation from `left`, and makes the commit depend on there still being room for it."""
    left.take(expert, quote := left.quotes[expert])
    caps = [(None, left.overall), (expert, left.allowances.get(expert))]
    caps += [(name, left.spend_caps[name].for_call(quote)) for name in (None, expert) if name in left.spend_caps]
    for name, cap in caps:
        if cap and cap.each > 0:
            slack = max(cap.allowed - cap.used, 0) + _ROUNDING * cap.each
            transaction.conditions.require_room(_meters(transaction, cap.cap, name)[0], slack)
        if cap and cap.each_at_most > 0:
            slack = max(cap.cap.amount - cap.used_at_most, 0) + _ROUNDING * cap.each_at_most
            transaction.conditions.require_room(_meters(transaction, cap.cap, name, at_most=True)[0], slack)
    if expert in left.room:
        transaction.conditions.require_room(_open_cases(expert), left.room[expert])


def reserve_call(transaction: Transaction, current: PolicyVersion, before: Consultation, after: Consultation) -> bool:
    """Returns whether the caps in money now have room for the consultation's worst case with its next call.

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
        readings = _read(transaction, [each for each in counted if each not in transaction.conditions.readings])
        used = sum(readings[each] for each in counted) + sum(
            change.money_at_most
            for (minute, whose), change in transaction.delta.by_expert.items()
            if since <= minute < until and name in (None, whose)
        )
        slacks[meter] = cap.amount - used - more + _ROUNDING * after.worst_case
    if any(slack < 0 for slack in slacks.values()):
        return False
    if more > 0:
        transaction.conditions.policy_version = current.version
        for meter, slack in slacks.items():
            transaction.conditions.require_room(meter, slack)
    return True


def cases_closed(transaction: Transaction, team: Team, since: int) -> Counter[str]:
    """Counts the cases that each team closed since a preview's oldest decision, if any queue has a limit."""
    if not (limits := [each.max_cases for each in team.members if each.max_cases is not None]):
        return Counter()
    # Older cases were closed before then, unless they were still open, which the limits bound.
    cases, most = tables.cases, PREVIEW_ROWS * len(team.queues) + sum(limits)
    newest = sa.select(cases.c.expert, cases.c.closed_at).order_by(cases.c.number.desc()).limit(most).subquery()
    return Counter(transaction.connection.scalars(sa.select(newest.c.expert).where(newest.c.closed_at >= since)))


def _meters(transaction: Transaction, cap: Cap | SpendCap, expert: str | None, *, at_most: bool = False) -> list[Meter]:
    """Returns a cap's meter for each period that counts. New consultations add to the first."""
    amount = "reserved" if isinstance(cap, Cap) else "money_at_most" if at_most else "money_reserved"
    table = tables.expert_totals.name
    return [Meter(table, amount, "expert", expert, HOUR, *period) for period in periods(transaction, cap.per)]


def _open_cases(expert: str) -> Meter:
    return Meter(tables.expert_totals.name, "open_cases", "expert", expert, 0, 0, 1)


def _allowance(transaction: Transaction, cap: Cap | SpendCap, used: float) -> Allowance:
    """Paces a cap by the oldest clock, so that a step forward earns nothing."""
    paced = Allowance.at(_times(transaction, cap.per)[0], cap, round(used) if isinstance(cap, Cap) else used)
    return replace(paced, since=period_of(transaction.now, cap.per)[0])


def periods(transaction: Transaction, per: Period) -> list[tuple[int, int]]:
    """Returns the periods whose use counts against a cap, the present one first. Only a clock step gives several."""
    return list(dict.fromkeys(period_of(each, per) for each in reversed(_times(transaction, per))))


def _times(transaction: Transaction, per: Period) -> list[int]:
    """Returns the present by each clock that a cap goes by: any that was set during an unfinished period, then ours."""
    former = [now for left_at, now in transaction.former_clocks if period_of(left_at, per) == period_of(now, per)]
    return [*former, transaction.now]


def _read(transaction: Transaction, meters: Sequence[Meter]) -> dict[Meter, float]:
    """Reads the meters, and returns all the readings that the transaction's commit may depend on."""
    transaction.conditions.readings |= read_meters(transaction.connection, meters)
    return transaction.conditions.readings
