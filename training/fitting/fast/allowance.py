"""What a quicker model loses against the one that a fit would publish, and whether that is allowed.

A few rows decide a difference of half a point, so the count of them is noisy. The slower model's calibrated
probabilities give a steadier estimate, in which each changed decision counts by how likely it is to be a worse one.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from training.evaluation.scoring import Scored
from training.fitting.choosing.judging import prices, row_costs
from training.fitting.fitted_model import FittedModel

ALLOWANCE = 0.005  # Of accuracy, and of system cost.
FEWEST_ROWS = round(1 / ALLOWANCE)  # Among fewer, a loss of that size may well touch none.
# New rows may lose more than the tuning rows, so accuracy is held to half of its allowance.
_CAUTION = np.array([2, 1])
_STANDARD_ERRORS = 2

Floats = NDArray[np.float64]


class Judged(NamedTuple):
    """A model's tuning rows, each scored by a classifier that didn't train on it."""

    rows: Scored
    probabilities: NDArray[np.float32]
    own_probabilities: NDArray[np.float32]  # Before calibration.

    def on(self, indices: NDArray[np.intp]) -> "Judged":
        chosen = np.isin(self.rows.indices, indices)
        return Judged(self.rows.where(chosen), self.probabilities[chosen], self.own_probabilities[chosen])


class Losses(NamedTuple):
    """What each row loses in accuracy and in system cost, as [N, 2]."""

    expected: Floats
    observed: Floats

    def in_order(self, order: NDArray[np.intp]) -> "Losses":
        return Losses(self.expected[order], self.observed[order])


def judged_together(*models: FittedModel) -> list[Judged]:
    judged = list(map(_judged, models))
    shared = reduce(np.intersect1d, (each.rows.indices for each in judged))
    return [each.on(shared) for each in judged]


def _judged(fitted: FittedModel) -> Judged:
    assert fitted.rows is not None
    fitted = replace(fitted, rows=fitted.rows.for_gain())
    rows, scores = fitted.tuning, fitted.tuning_scores
    assert rows is not None
    assert scores.own_probabilities is not None
    return Judged(rows, scores.probabilities, scores.own_probabilities)


def losses(slower: Judged, quicker: Judged, c0: float) -> Losses:
    old, new, chances, every = slower.rows, quicker.rows, slower.probabilities, np.arange(len(slower.rows))
    before, after = (old.mistakes(np.arange(old.classes), each.labels[:, None]) for each in (old, new))
    by_label = (chances * (after - before)).sum(1)
    by_decision = [
        np.where(new.gain > price, np.maximum(price - old.gain, 0), np.maximum(old.gain - price, 0) + by_label)
        for price in prices(c0)
    ]
    expected = chances[every, old.labels] - chances[every, new.labels], np.mean(by_decision, axis=0)
    observed = old.model_right.astype(float) - new.model_right, row_costs(new, c0) - row_costs(old, c0)
    return Losses(np.column_stack(expected), np.column_stack(observed))


def stays_close(slower: FittedModel, quicker: FittedModel) -> bool:
    old, new = judged_together(slower, quicker)
    return is_allowed(losses(old, new, slower.config.c0))


def is_allowed(found: Losses) -> bool:
    return bool(_within(_terms(found).sum(1), len(found.observed), ALLOWANCE))


def most_rows_allowed(first: Losses, full: Losses, allowance: float) -> int:
    """Returns how many of the rows, from the start, may have the `first` losses in place of the `full` ones."""
    sums = _terms(full).sum(1, keepdims=True) + (_terms(first) - _terms(full)).cumsum(1)
    allowed = np.flatnonzero(_within(sums, len(first.observed), allowance))
    return int(allowed[-1]) + 1 if len(allowed) else 0


def _terms(found: Losses) -> Floats:
    return np.array([found.expected, found.observed, found.observed**2])


def _within(sums: Floats, rows: int, allowance: float) -> NDArray[np.bool_]:
    """Returns whether sums of `_terms` are within the allowance by either estimate, and by the mistakes seen."""
    expected, observed, squares = sums
    at_worst = observed + _STANDARD_ERRORS * np.sqrt(squares + 1)  # One more row might have differed.
    estimates, most = np.minimum(_CAUTION * expected, at_worst), allowance * rows
    return np.asarray((estimates <= most).all(-1) & (observed[..., 0] <= most))
