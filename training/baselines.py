"""What a bundle is measured against: a confidence threshold, a fixed share of the rows, and the oracle."""

import numpy as np
from numpy.typing import NDArray

from model_store.rule import realized_costs


def tuned_threshold(
    confidence: NDArray[np.floating], model_right: NDArray[np.bool_], expert_right: NDArray[np.floating], c0: float
) -> np.float64:
    """The t for which deferring when confidence < t costs least on these rows. Of equals, the one that defers least."""
    levels, level_of = np.unique(confidence.astype(np.float64), return_inverse=True)
    extra = realized_costs(True, model_right, expert_right, c0) - realized_costs(False, model_right, expert_right, c0)
    totals = np.concatenate([[0], np.bincount(level_of, extra).cumsum()])
    thresholds = np.concatenate([[-np.inf], (levels[:-1] + levels[1:]) / 2, [np.inf]])
    # A numpy float64, since a Python float would be rounded to float32 when it is compared with confidences.
    return np.float64(thresholds[totals.round(9).argmin()])


def oracle_gain(model_right: NDArray[np.bool_], expert_right: NDArray[np.floating]) -> NDArray[np.float64]:
    """The gain of one who knows the truth: 1, 0 or −1. No rule can cost less than deferring by it."""
    return expert_right.astype(np.float64) - model_right


def top_share(priority: NDArray[np.floating], rate: float) -> NDArray[np.float64]:
    """Each row's chance of being deferred when exactly `rate` of them are, highest priority first.

    Rows that tie share the places left, so a constant priority is random deferral.
    """
    _, level_of, sizes = np.unique(-priority, return_inverse=True, return_counts=True)
    places_left = rate * len(priority) - (sizes.cumsum() - sizes)
    shares: NDArray[np.float64] = (places_left / sizes).clip(0, 1)[level_of]
    return shares
