"""From gain and threshold to a decision and its cost. Costs are in units of one wrong answer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Far above any gain, and low enough that no total overflows.
MAX_C0 = 1000


class Cost(NamedTuple):
    consultation: float
    expected_error: float


def defers(gain: ArrayLike, threshold: ArrayLike) -> NDArray[np.bool_]:
    """Compared in float32, the graph's precision, so that every caller agrees on a tie. A tie answers."""
    return np.asarray(gain, np.float32) > np.asarray(threshold, np.float32)


def expected_cost(*, consulted: bool, c0: float, confidence: float, expert_accuracy: float) -> Cost:
    return Cost(c0, 1 - expert_accuracy) if consulted else Cost(0.0, 1 - confidence)


def realized_costs(
    deferred: ArrayLike, model_right: ArrayLike, expert_right: ArrayLike, c0: float
) -> NDArray[np.float64]:
    """Each row's cost once the truth is known. `expert_right` may be a probability."""
    return np.where(deferred, c0 + 1 - np.asarray(expert_right, np.float64), 1 - np.asarray(model_right, np.float64))


def system_cost(deferred: ArrayLike, model_right: ArrayLike, expert_right: ArrayLike, c0: float) -> float:
    """The mean realized cost, times 100."""
    return float(100 * realized_costs(deferred, model_right, expert_right, c0).mean())
