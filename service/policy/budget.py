"""How much of a cap may be spent by now. Pure: the ledger says how much has been."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from typing import Self

from model_store.remote.answers import Quote
from service.policy.policy import Cap, GoalPeriod, Period, SpendCap
from service.scheduling.clock import DAY, HOUR, from_datetime, to_datetime

_OPENING_BURST = 0.05
_LENGTHS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}
_A_MONDAY = 4 * DAY  # 5 January 1970.


def period_of(now: int, per: Period | GoalPeriod) -> tuple[int, int]:
    """Returns the start of the period that `now` is in, and that of the next."""
    if per == "month":
        return _month_of(now - now % DAY)
    length = _LENGTHS[per]
    start = now - (now - _A_MONDAY) % length
    return start, start + length


@lru_cache(4)  # A preview asks for each request that it replays.
def _month_of(day: int) -> tuple[int, int]:
    first = to_datetime(day).replace(day=1)
    return from_datetime(first), from_datetime((first + timedelta(days=31)).replace(day=1))


@dataclass(slots=True)
class Allowance:
    """How much of a cap is used and how much may be by now, in consultations or in money as the cap is.

    The pace goes by what calls should cost, and the cap itself by the most that they can. Pacing by the worst case
    would hold back most of a batch, and leave the money unspent.
    """

    cap: Cap | SpendCap
    since: int  # The start of its period.
    left: float  # The share of the period that is still to come.
    used: float
    each: float = 1  # What the next consultation would use.
    used_at_most: float = 0
    each_at_most: float = 0

    @classmethod
    def at(cls, now: int, cap: Cap | SpendCap, used: float) -> Self:
        start, end = period_of(now, cap.per)
        return cls(cap, start, (end - now) / (end - start), used)

    def later(self, now: int) -> Self:
        then = self.at(now, self.cap, 0)
        used, at_most = (self.used, self.used_at_most) if then.since == self.since else (0, 0)
        return type(self)(self.cap, then.since, then.left, used, self.each, at_most, self.each_at_most)

    def for_call(self, quote: Quote) -> Self:
        return replace(self, each=quote.estimate, each_at_most=quote.worst_case)

    @property
    def allowed(self) -> float:
        """The most that may be used by now. It counts from the period's start, so what went unused carries forward."""
        if self.cap.pace == "none":
            return self.cap.amount
        return self._burst + (self.cap.amount - self._burst) * (1 - self.left)

    @property
    def spent(self) -> bool:
        # Sums of money gather rounding, which mustn't cost the last consultation that fits.
        limits = (self.used, self.each, self.allowed), (self.used_at_most, self.each_at_most, self.cap.amount)
        return any(each > 0 and used + each * (1 - 1e-6) > most for used, each, most in limits)

    @property
    def share(self) -> float:
        """The share of the inputs worth deferring that the pace admits, largest gains first.

        It falls as the unspent allowance does, and so settles where spending equals earning, whatever the traffic.
        """
        if self.spent:
            return 0.0
        if self.cap.pace == "none" or self.each == 0:
            return 1.0
        # There is no point in holding back more than the rest of the period would earn.
        comfortable = max(self.each, min(self._burst, self.cap.amount * self.left))
        return min(1.0, ((self.allowed - self.used) / comfortable) ** 2)

    @property
    def _burst(self) -> float:
        return min(self.cap.amount, max(self.each, _OPENING_BURST * self.cap.amount))


def audit_chance(rate: float, allowance: Allowance | None) -> float:
    """Returns the chance of an audit.

    Under a paced cap, audits give way in step with deferrals, so that neither starves the other.
    """
    return rate * allowance.share if allowance else rate
