"""Sums over every pair of classes, which the rule takes for each input.

With a thousand classes, reading the whole table would take milliseconds. But most mistakes were never seen and most
cost the same, so most of a row is one number, and only the rest need be read. Distances add up in one pass.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.floating[Any]]

# Picking a number out of a table takes as long as running through this many, and a small table is quick anyway.
_PICKING = 32
_SMALL_TABLE = 100_000


class MistakeSums:
    """Weighted sums over the rows of a table [J, K, K], each cell times its cost [K, K] if given.

    The table holds numbers from 0 up, with 0 on its diagonal.
    """

    def __init__(self, table: _Floats, costs: _Floats | None = None) -> None:
        self._whole: _Floats | None = None
        large = table.size >= _SMALL_TABLE
        self._ranks = _ranks_of_distances(costs) if large and costs is not None else None
        weighted = table if costs is None else table * costs
        if not (large and self._split(weighted if self._ranks is None else table)):
            self._whole = weighted
        elif self._ranks is not None:
            classes = len(self._ranks)
            self._excess *= np.abs(self._ranks[self._truths % classes] - self._ranks[self._answers % classes])

    def summed(self, weights: _Floats) -> _Floats:
        """Returns Σₘ table[j, y, m] · costs[y, m] · weights[j, n, m], as [J, N, K]."""
        if self._whole is not None:
            return weights @ self._whole.transpose(0, 2, 1)
        if self._ranks is None:
            sums = _of_the_others(weights, passes=1)
        else:
            sums = _of_the_others(weights.take(self._ranks.argsort(), axis=2), passes=2).take(self._ranks, axis=2)
        sums *= self._least[:, None]
        for row in range(weights.shape[1]):
            parts = weights[:, row].take(self._answers) * self._excess
            sums[:, row] += np.bincount(self._truths, parts, self._least.size).reshape(self._least.shape)
        return sums

    def _split(self, table: _Floats) -> bool:
        """Splits the table into each row's least and what exceeds it, and returns whether little enough does."""
        classes = table.shape[1]
        self._least = table.min(axis=2, where=~np.eye(classes, dtype=bool), initial=np.inf)
        above = table > self._least[:, :, None]
        if np.count_nonzero(above) * _PICKING >= table.size:
            return False
        experts, truths, answers = above.nonzero()
        self._excess = table[above] - self._least[experts, truths]
        self._truths, self._answers = experts * classes + truths, experts * classes + answers
        return True


def _of_the_others(weights: _Floats, passes: int) -> _Floats:
    """Sums the weights before and after each one. A second pass counts each once for each step away.

    The sums run from both ends, since taking one large number off the total would lose the small ones.
    """
    before, after, sums = weights[..., :-1], weights[..., :0:-1], np.zeros(weights.shape)
    for _ in range(passes):
        before, after = before.cumsum(axis=2), after.cumsum(axis=2)
    sums[..., 1:] = before
    sums[..., :-1] += after[..., ::-1]
    return sums


def _ranks_of_distances(costs: _Floats) -> NDArray[np.intp] | None:
    """Returns each class's place in a line, if every cost is the number of steps between two places."""
    from_an_end = costs[costs[0].argmax()]
    ranks = from_an_end.argsort().argsort()
    return ranks if np.array_equal(np.abs(ranks[:, None] - ranks), costs) else None
