"""Each case's label as its nearest earlier rows would predict it, which shows when labels stop fitting the past."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

_NEIGHBOURS = 64
_LOOK_BACK, _BATCH_ROWS = 8192, 512
# A vote is exp(−this × half the squared distance). They are mixed in the shares that predict best.
_SHARPNESSES = np.array([0, 10, 20, 40, 80], np.float32)
_STEPS = 30
_FAR = 1e6
_UNLIKELY_RUN = 15  # Minus the log of its chance, were the cases in a random order.


@dataclass(frozen=True)
class EarlierVotes:
    """Rows in the order of time. Those from `first` on are cases, and only they have neighbours."""

    x: Tensor
    labels: NDArray[np.int64]
    classes: int
    first: int
    neighbours: NDArray[np.int64]  # [cases, neighbours]: earlier rows.
    weights: NDArray[np.float32]  # Their votes. What a case's lack of 1 is shared evenly among the classes.
    chances: NDArray[np.float64]  # [cases]: the probability that the votes gave its label.

    @classmethod
    def of(cls, x: Tensor, labels: NDArray[np.int64], classes: int, first: int) -> Self:
        """`x` has a length of about 1, and there must be a row before the first case."""
        distances, neighbours = _nearest_earlier(x, first)
        kernels = softmax(-_SHARPNESSES[:, None, None] * distances - _FAR * (distances >= _FAR), axis=2)
        agree = labels[neighbours] == labels[first:, None]
        chances = np.vstack([(kernels * agree).sum(2), np.full(len(agree), 1 / classes)])
        shares = np.full(len(chances), 1 / len(chances))
        for _ in range(_STEPS):  # Expectation maximisation, with one more row for each part so that none dies out.
            shares = (shares * (chances / (shares @ chances)).sum(1) + 1) / (len(agree) + len(shares))
        weights = np.tensordot(shares[:-1], kernels, 1).astype(np.float32)
        return cls(x, labels, classes, first, neighbours, weights, shares @ chances)

    @cached_property
    def runs(self) -> NDArray[np.int64]:
        """Each row's run of equal labels, by number. Each row before the cases is alone in its own."""
        is_start = np.diff(self.labels, prepend=-1) != 0
        is_start[: self.first + 1] = True
        return np.asarray(is_start.cumsum(), np.int64)

    @cached_property
    def in_batch(self) -> NDArray[np.bool_]:
        """Whether each row's run is too long for ordinary traffic, as when a file that is sorted by class is sent."""
        shares = np.bincount(self.labels) / len(self.labels)
        return np.asarray((np.bincount(self.runs)[self.runs] - 1) * -np.log(shares[self.labels]) > _UNLIKELY_RUN)

    def votes_for(self, label: int | NDArray[np.int64], before: int, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        """Returns these cases' votes from the rows before a place that have a label, which may be one for each."""
        neighbours, weights = self.neighbours[rows - self.first], self.weights[rows - self.first]
        return np.asarray(
            (weights * ((self.labels[neighbours] == np.reshape(label, (-1, 1))) & (neighbours < before))).sum(1)
        )

    def nearest(self, rows: NDArray[np.intp], among: NDArray[np.intp]) -> NDArray[np.intp]:
        """Returns the nearest other row `among` these, for each of the rows."""

        def of(some: NDArray[np.intp]) -> Tensor:
            itself = torch.from_numpy(some[:, None] == among)
            return torch.cdist(self.x[some], self.x[among]).masked_fill_(itself, _FAR).argmin(1)

        places = torch.cat([of(rows[at : at + _BATCH_ROWS]) for at in range(0, len(rows), _BATCH_ROWS)])
        return np.asarray(among[places.numpy()], np.intp)


def _nearest_earlier(x: Tensor, first: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Returns half the squared distances to each case's nearest earlier rows, and those rows. Missing ones are far."""
    count, halves = min(_NEIGHBOURS, len(x)), x.square().sum(1) / 2
    distances, rows = [torch.empty(0, count)], [torch.empty(0, count, dtype=torch.int64)]
    for start in range(first, len(x), _BATCH_ROWS):
        oldest, end = max(0, start - _LOOK_BACK), min(len(x), start + _BATCH_ROWS)
        between = halves[start:end, None] + halves[oldest:end] - x[start:end] @ x[oldest:end].T
        between.masked_fill_(torch.arange(oldest, end) >= torch.arange(start, end)[:, None], _FAR)
        found = between.topk(count, largest=False, sorted=False)
        distances.append(found.values)
        rows.append(found.indices + oldest)
    return torch.cat(distances).numpy(), torch.cat(rows).numpy()
