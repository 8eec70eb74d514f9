"""Whether a refit should replace the promoted version, from paired differences on cases that neither has learnt.

There are two measures. The Brier score of the probabilities shows a small gain on few cases, and holds at any c0. The
system cost also shows what a version knows of the experts. A refit must lead on one, and trail on neither.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.rule import Rule
from model_store.runtime import Scores
from training.data import Dataset
from training.data.classes import class_indices

# In standard errors. Promoting a version that is only as good does no harm, so a modest lead will do.
_LEAD, _CLEARLY_BEHIND = 1.0, 2.0
# An audit stands for many requests, but one answer is only one answer.
_MOST_WEIGHT = 4

Floats = NDArray[np.float64]


class Lead(NamedTuple):
    """By how much the refit's mean loss is the lower, in standard errors."""

    overall: float
    without_best: float  # Leaving out the row that favours it most.

    @classmethod
    def of(cls, old: Floats, new: Floats, weights: Floats) -> "Lead":
        gains = old - new
        rest = np.arange(len(gains)) != (weights * gains).argmax()
        return cls(_standard_errors(gains, weights), _standard_errors(gains[rest], weights[rest]))


def is_better(*leads: Lead) -> bool:
    return any(each.without_best > _LEAD for each in leads) and all(each.overall > -_CLEARLY_BEHIND for each in leads)


def bounded_weights(dataset: Dataset, rows: NDArray[np.intp]) -> Floats:
    return np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows].clip(1, _MOST_WEIGHT)


def brier_scores(rule: Rule, scores: Scores, dataset: Dataset, rows: NDArray[np.intp]) -> Floats:
    """Returns each row's squared distance from its label, for a version that may lack some of the classes."""
    probabilities = scores.probabilities
    places = class_indices(dataset.classes, rule.classes, by_index=False)[dataset.labels[rows]]
    of_label = np.where(places < 0, 0, probabilities[np.arange(len(rows)), places.clip(0)])
    return np.asarray(1 - 2 * of_label + np.square(probabilities).sum(axis=1), np.float64)


def blind_scores(labels: NDArray[np.int64], weights: Floats) -> Floats:
    """Returns the Brier scores of the best guess that reads no input, which is each label's share."""
    shares = np.bincount(labels, weights) / weights.sum()
    return np.asarray(1 - 2 * shares[labels] + shares @ shares, np.float64)


def _standard_errors(gains: Floats, weights: Floats) -> float:
    if len(gains) < 2:
        return 0
    shares = weights / weights.sum()
    mean = shares @ gains
    # The floor keeps float32's rounding from passing for a lead.
    return float(mean / max(np.linalg.norm(shares * (gains - mean)), 1e-4))
