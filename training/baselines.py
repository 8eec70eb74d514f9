"""The usual way to defer, which a bundle has to beat: whenever confidence is under a threshold."""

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
