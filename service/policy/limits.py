"""Raises the threshold above c0 just enough to hold the policy's limits, so they go to the largest gains.

The rise is the Lagrange multiplier of the budget (Narasimhan et al., appendix G), read off recent gains as a quantile.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from model_store.rule import defers
from service.policy.budget import Allowance

WINDOW = 1000
# A quantile alone lags when traffic drifts, so deferrals beyond the rate run up a debt, which lowers the share let
# through. At this debt none is, so this is the most by which a worker ever exceeds the rate.
_MAX_DEBT = 20
# A quiet spell saves up no more than this.
_MAX_CREDIT = 5


class LimitOutcome(NamedTuple):
    """Whether the limits let one input be deferred, at what threshold, and why."""

    deferred: bool
    threshold: float
    reason: str


class Observation(NamedTuple):
    """What one ruling changed in its limiter."""

    limiter: "Limiter"
    gain: float
    displaced: float | None
    added_debt: float


class Limiter:
    """One worker's threshold under the limits. If each worker holds the rate on its own traffic, so do they all."""

    def __init__(self, recent_gains: Iterable[float] = ()) -> None:
        self._arrivals = deque(recent_gains, WINDOW)
        self._debt = 0.0

    @cached_property
    def _sorted(self) -> list[float]:
        return sorted(self._arrivals)

    def observe(self, gains: Iterable[float]) -> None:
        """Counts inputs that no limit held among the recent ones. They are sorted only if a limit comes to be set."""
        self._arrivals.extend(gains)
        self._debt = 0.0
        vars(self).pop("_sorted", None)

    def rule(
        self,
        gain: float,
        c0: float,
        max_rate: float | None,
        allowance: Allowance | None,
        observed: list[Observation] | None = None,
    ) -> LimitOutcome:
        """Rules on an input, and counts it among the recent ones. `observed` gets what `forget` needs."""
        displaced, debt = self._observe(gain), self._debt
        ruling = self.would_rule(gain, c0, max_rate, allowance)
        self._debt = 0.0 if max_rate is None else max(debt + ruling.deferred - max_rate, -_MAX_CREDIT)
        if observed is not None:
            observed.append(Observation(self, gain, displaced, self._debt - debt))
        return ruling

    def forget(self, observation: Observation) -> None:
        """Takes back the ruling on an input that wasn't recorded after all, and may come again."""
        self._debt -= observation.added_debt
        newest_first = range(len(self._arrivals) - 1, -1, -1)
        if (at := next((at for at in newest_first if self._arrivals[at] == observation.gain), None)) is None:
            return
        del self._sorted[bisect_left(self._sorted, observation.gain)], self._arrivals[at]
        if observation.displaced is not None:
            self._arrivals.appendleft(observation.displaced)
            insort(self._sorted, observation.displaced)

    def would_rule(self, gain: float, c0: float, max_rate: float | None, allowance: Allowance | None) -> LimitOutcome:
        """Returns the ruling on an input without remembering it."""
        threshold, reason = c0, "rate_limited"
        if max_rate is not None:
            share = max_rate * (1 - self._debt / _MAX_DEBT)
            # A threshold can't part equal gains, so they take turns: one goes whenever there is credit for it.
            threshold = max(threshold, self._cut(share * len(self._sorted), gain, ties_defer=self._debt <= -1))
        if allowance is not None and allowance.spent:
            threshold, reason = max(threshold, gain, 1.0), "budget_spent"
        elif allowance is not None and allowance.share < 1:
            worthwhile = len(self._sorted) - bisect_right(self._sorted, c0)
            threshold = max(threshold, self._cut(allowance.share * worthwhile, gain, ties_defer=True))

        if gain > threshold and defers(gain, threshold):  # Most inputs fail the first test, which is far quicker.
            return LimitOutcome(True, threshold, "gain_above_threshold")
        return LimitOutcome(False, threshold, reason if threshold > c0 and defers(gain, c0) else "gain_below_threshold")

    def _observe(self, gain: float) -> float | None:
        """Returns the gain that has left the window, if any."""
        if (displaced := self._arrivals[0] if len(self._arrivals) == WINDOW else None) is not None:
            del self._sorted[bisect_left(self._sorted, displaced)]
        insort(self._sorted, gain)
        self._arrivals.append(gain)
        return displaced

    def _cut(self, above: float, gain: float, *, ties_defer: bool) -> float:
        """Returns the threshold that this many recent gains exceed."""
        if above >= len(self._sorted) or not self._sorted:
            return -np.inf
        cut = self._sorted[-1 - max(0, int(above))]
        return float(np.nextafter(np.float32(cut), np.float32(-np.inf))) if ties_defer and gain == cut else cut
