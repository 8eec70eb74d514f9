"""When an audit may stand for the requests that it was drawn from, and what a fit says of that."""

import numpy as np
from numpy.typing import NDArray

from training.data import NOT_ASKED, Dataset
from training.data.dataset import LEFT_OUT
from training.evaluation.scoring import Scored

# Of the answered cases. With less, whatever decided which of them got their truth could outweigh the audits' chance.
_LEAST_WITH_TRUTH = 0.9
# Or one rare audit would decide a whole calibration.
_MOST_WEIGHT = 100


def calibration_weights(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.float32] | None:
    """Returns the rows' weights with a mean of 1, or None if they aren't sound.

    Scaled down to the effective number of rows, they would let the penalties keep much of the bias.
    """
    if (weights := _sound_weights(dataset, rows)) is None:
        return None
    weights = np.minimum(weights, _MOST_WEIGHT)
    return np.asarray(weights / weights.mean(), np.float32)


def weighting_note(dataset: Dataset, rows: NDArray[np.intp]) -> str | None:
    """Returns how a calibration on these rows was weighted, if any of them are exported cases."""
    if not dataset.exported[rows].any():
        return None
    if (weights := _sound_weights(dataset, rows)) is not None:
        limit = f", though none counts as more than {_MOST_WEIGHT} requests" * bool(weights.max() > _MOST_WEIGHT)
        return (
            f"Calibration weights {(weights > 1).sum():,} audits by their sampling probability{limit}."
            " The classifier's training isn't weighted."
        )
    if dataset.weights is None or not (dataset.weights[rows] > 1).any():
        return "The cases aren't weighted: no audit among those for calibration stands for requests that are missing."
    return (
        f"The cases aren't weighted: under {_LEAST_WITH_TRUTH:.0%} of the audits or of the deferrals have the truth,"
        " and nothing says how those were chosen."
    )


def traffic_note(dataset: Dataset, test: Scored, c0: float) -> str | None:
    if (weights := _sound_weights(dataset, test.indices)) is None:
        return None
    right, deferred = (np.average(each, weights=weights) for each in (test.model_right, test.deferred(c0)))
    verb = "agrees with the expert" if dataset.labels_are_answers else "is right"
    return (
        f"For traffic as a whole, going by the {(weights > 1).sum():,} audits among them and their weights, the model"
        f" {verb} on about {right:.1%}, and defers {deferred:.1%}."
    )


def _sound_weights(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.float64] | None:
    if dataset.weights is None or not (dataset.weights[rows] > 1).any():
        return None
    fair = dataset.labels_are_answers or _share_with_truth(dataset) >= _LEAST_WITH_TRUTH
    return dataset.weights[rows] if fair else None


def _share_with_truth(dataset: Dataset) -> float:
    """Returns the share of the audits or of the deferrals that have the truth, whichever is less."""
    assert dataset.weights is not None
    answered = dataset.exported & (dataset.splits != LEFT_OUT) & (dataset.answers != NOT_ASKED).any(axis=1)
    kinds = (answered & (dataset.weights > 1), answered & (dataset.weights <= 1))
    return min((float((~dataset.expert_labelled[each]).mean()) for each in kinds if each.any()), default=0)
