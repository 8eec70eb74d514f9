"""How much of a cap on consultations may be spent by now. Pure: the ledger says how much has been."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from service.clock import DAY, HOUR, from_datetime, to_datetime
from service.policy import Cap, Period

_OPENING_BURST = 0.05


def period_of(now: int, per: Period) -> tuple[int, int]:
    """Its start, and the next one's."""
    if per == "month":
        first = to_datetime(now - now % DAY).replace(day=1)
        return from_datetime(first), from_datetime((first + timedelta(days=31)).replace(day=1))
    length = HOUR if per == "hour" else DAY
    return now - now % length, now - now % length + length


@dataclass(slots=True)
class Allowance:
    allowed: float  # Since the period began, so what went unused carries forward.
    used: int
    # Under even pacing, the unspent allowance at which every worthwhile input can be deferred.
    comfortable: float | None

    @classmethod
    def at(cls, now: int, cap: Cap, used: int) -> Self:
        if cap.pace == "none" or cap.count == 0:
            return cls(cap.count, used, None)
        start, end = period_of(now, cap.per)
        left = (end - now) / (end - start)
        burst = max(1, _OPENING_BURST * cap.count)
        # There is no point in holding back more than the rest of the period would earn.
        return cls(burst + (cap.count - burst) * (1 - left), used, max(1, min(burst, cap.count * left)))

    @property
    def spent(self) -> bool:
        return self.used + 1 > self.allowed

    @property
    def share(self) -> float:
        """Of the inputs worth deferring, the share that the pace admits, largest gains first.

        It falls as the unspent allowance does, and so settles where spending equals earning, whatever the traffic.
        """
        if self.spent:
            return 0.0
        return 1.0 if self.comfortable is None else min(1.0, ((self.allowed - self.used) / self.comfortable) ** 2)


def audit_chance(rate: float, allowance: Allowance | None) -> float:
    """Under a paced cap audits give way in step with deferrals, so that neither starves the other."""
    return rate * allowance.share if allowance else rate
