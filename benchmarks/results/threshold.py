"""A tuned confidence threshold on any classifier's predictions, costed on recorded answers alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from training.data import NOT_ASKED, OUTSIDE, Dataset
from training.evaluation.scoring import from_outcomes
from training.evaluation.simple_rules import tuned_threshold


class Predictions(NamedTuple):
    rows: NDArray[np.intp]  # Of the data set.
    labels: NDArray[np.intp]
    confidence: NDArray[np.floating]

    def error(self, dataset: Dataset) -> float:
        return round(100 * float((self.labels != dataset.labels[self.rows]).mean()), 4)


def answered_test_rows(dataset: Dataset) -> NDArray[np.intp]:
    """Returns the test rows that have an expert's answer, without which asking has no known cost."""
    rows = dataset.rows("test")
    return rows[~np.isnan(dataset.expert_right[rows])]


def threshold_costs(
    dataset: Dataset, tuning: Predictions, test: Predictions, c0s: Sequence[float]
) -> NDArray[np.float64]:
    """Returns each test row's cost, as [c0, row], with the threshold and the expert chosen afresh for each c0.

    The expert is the one who saves most on the tuning rows. A row that they didn't answer goes to the next best.
    """
    answered, right = _outcomes(dataset, test)
    model_right, costs = test.labels == dataset.labels[test.rows], []
    for c0 in c0s:
        savings, cuts = np.array([_tuned(dataset, tuning, each, c0) for each in range(len(dataset.experts))]).T
        asked = np.where(answered, savings, -np.inf).argmax(axis=1)
        deferred = test.confidence.astype(np.float32) <= cuts[savings.argmax()]
        costs.append(np.where(deferred, c0 + ~right[np.arange(len(asked)), asked], ~model_right))
    return np.array(costs)


def _outcomes(dataset: Dataset, found: Predictions) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Returns whether each expert answered each row, and whether asking them ends right, as [row, expert]."""
    answers = dataset.answers[found.rows]
    final = np.where(answers == OUTSIDE, found.labels[:, None], answers)
    return answers != NOT_ASKED, final == dataset.labels[found.rows, None]


def _tuned(dataset: Dataset, tuning: Predictions, expert: int, c0: float) -> tuple[float, float]:
    """Returns the mean saving of the best threshold on the rows that one expert answered, and that threshold."""
    answered, right = (each[:, expert] for each in _outcomes(dataset, tuning))
    if not answered.any():
        return -1, -1
    model_right = (tuning.labels == dataset.labels[tuning.rows])[answered]
    top = tuning.confidence[answered].astype(np.float32)
    rule, cost = tuned_threshold(from_outcomes(1 - top, top, model_right, right[answered].astype(np.float64)), c0)
    return float((~model_right).sum() - cost) / len(top), rule.high
