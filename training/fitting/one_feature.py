"""Classifiers of one feature, with which leaks are found. Each guesses a row's class from rows of other folds."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLDS = 5
NO_GUESS = -1
_OTHER, COMMON, _GAP = range(3)  # The codes of a column of many numbers.
_NEIGHBOURS = 3
# A value is sure of a class if it has this many rows, and this share of them are of it.
_FEWEST_SURE, _SURE = 4, 0.9
_FEW_VALUES = 5
_COMMON_VALUE = 0.05


class Guesses(NamedTuple):
    classes: NDArray[np.int64]
    sure: NDArray[np.bool_]


def value_codes(column: NDArray[np.float32], classes: int | None) -> NDArray[np.intp]:
    """Numbers a column's values, with a gap as one of them. `classes` is None for a column of categories.

    A column of many numbers has only three: a gap, its one common value, such as 0, and any other.
    """
    values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if classes is None or len(values) <= max(_FEW_VALUES, classes + 2):
        return codes
    counts[np.isnan(values)] = 0
    common = (codes == counts.argmax()) & (counts.max() >= max(_FEWEST_SURE, _COMMON_VALUE * len(column)))
    return np.where(np.isnan(column), _GAP, np.where(common, COMMON, _OTHER))


def by_value(codes: NDArray[np.intp], target: NDArray[np.int64], folds: NDArray[Any]) -> Guesses:
    """Guesses the commonest class among the rows with the same code."""
    guesses = _no_guesses(len(target))
    for held in (folds == each for each in range(FOLDS)):
        counts = np.zeros((codes.max() + 1, target.max() + 1), np.int32)
        np.add.at(counts, (codes[~held], target[~held]), 1)
        rows, most = counts.sum(1), counts.max(1)
        guesses.classes[held] = np.where(rows > 0, counts.argmax(1), NO_GUESS)[codes[held]]
        guesses.sure[held] = ((rows >= _FEWEST_SURE) & (most >= _SURE * rows))[codes[held]]
    return guesses


def by_nearness(column: NDArray[np.float32], target: NDArray[np.int64], folds: NDArray[Any]) -> Guesses:
    """Guesses the commonest class among the rows with the nearest numbers, and is sure if they all agree."""
    guesses, order = _no_guesses(len(target)), np.argsort(column, kind="stable")
    order, numbers = order[~np.isnan(column[order])], column.astype(np.float64)
    for each in range(FOLDS):
        held, known = order[folds[order] == each], order[folds[order] != each]
        if len(known) < 2 * _NEIGHBOURS:
            continue
        start = (np.searchsorted(numbers[known], numbers[held]) - _NEIGHBOURS).clip(0, len(known) - 2 * _NEIGHBOURS)
        around = known[start[:, None] + np.arange(2 * _NEIGHBOURS)]
        nearest = np.abs(numbers[around] - numbers[held, None]).argsort(1, kind="stable")[:, :_NEIGHBOURS]
        votes = target[np.take_along_axis(around, nearest, 1)]
        agreeing = (votes[:, :, None] == votes[:, None, :]).sum(2)
        guesses.classes[held] = votes[np.arange(len(held)), agreeing.argmax(1)]
        guesses.sure[held] = agreeing[:, 0] == _NEIGHBOURS
    return guesses


def _no_guesses(rows: int) -> Guesses:
    return Guesses(np.full(rows, NO_GUESS), np.zeros(rows, bool))
