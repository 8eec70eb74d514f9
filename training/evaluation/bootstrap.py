"""Means per 100 rows, with 95% bootstrap intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
_MOST_LEVELS = 100


@dataclass(frozen=True)
class BootstrapEstimate:
    """A mean per 100 rows, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def positive(self) -> bool:
        return self.low > 0

    @property
    def negative(self) -> bool:
        return self.high < 0

    def negated(self) -> "BootstrapEstimate":
        return BootstrapEstimate(-self.value, -self.high, -self.low)

    def times(self, factor: float) -> "BootstrapEstimate":
        """Returns the estimate in another unit. The factor must be positive."""
        return BootstrapEstimate(factor * self.value, factor * self.low, factor * self.high)


def mean(values: ArrayLike) -> BootstrapEstimate:
    rows = np.asarray(values, np.float64)
    return _estimate(rows, rows)


def difference(first: ArrayLike, second: ArrayLike, mistake: float = 1) -> BootstrapEstimate:
    """Returns the mean difference between two strategies on the same rows, which are resampled as pairs.

    The pool gets one more wrong answer for each side, which costs `mistake`. Otherwise a few saved consultations,
    among which no mistake happened to fall, would pass for a sure win.
    """
    rows = np.asarray(first, np.float64) - np.asarray(second, np.float64)
    return _estimate(rows, np.append(rows, [-mistake, mistake]))


def _estimate(rows: NDArray[np.float64], pool: NDArray[np.float64]) -> BootstrapEstimate:
    # Rows take few distinct values, so drawing a count for each resamples them in a time that doesn't grow.
    levels, sizes = np.unique(pool, return_counts=True)
    if len(levels) > _MOST_LEVELS:  # Estimated costs take many, and their mean is close to normal.
        low, high = pool.mean() + np.array([-1.96, 1.96]) * pool.std() / np.sqrt(len(pool))
    else:
        counts = np.random.default_rng(0).multinomial(len(pool), sizes / len(pool), RESAMPLES)
        low, high = np.percentile(counts @ levels / len(pool), [2.5, 97.5])
    value = rows.mean()
    return BootstrapEstimate(*(round(100 * float(each), 6) for each in (value, min(low, value), max(high, value))))
