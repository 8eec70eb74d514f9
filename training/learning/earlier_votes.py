"""Each case's label as its nearest earlier rows would predict it, which shows when labels stop fitting the past."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

_NEIGHBOURS, _FEW = 64, 10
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

    def without(self, left_out: NDArray[np.bool_]) -> Self:
        """Returns the votes as they would be had these cases never come."""
        if not left_out.any():
            return self
        return self.of(self.x[torch.from_numpy(~left_out)], self.labels[~left_out], self.classes, self.first)

    @cached_property
    def in_batch(self) -> NDArray[np.bool_]:
        """Whether each case's run of equal labels is too long for ordinary traffic, as in a file sorted by class."""
        is_start = np.diff(self.labels, prepend=-1) != 0
        is_start[: self.first + 1] = True
        runs, shares = is_start.cumsum(), np.bincount(self.labels) / len(self.labels)
        return np.asarray((np.bincount(runs)[runs] - 1) * -np.log(shares[self.labels]) > _UNLIKELY_RUN)

    def before(self, row: int) -> NDArray[np.intp]:
        """Returns the rows before this one, as far back as votes come from."""
        return np.arange(max(0, row - _LOOK_BACK), row)

    def votes_for(self, label: int | NDArray[np.int64], before: int, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        """Returns these cases' votes from the rows before a place that have a label, which may be one for each."""
        neighbours, weights = self.neighbours[rows - self.first], self.weights[rows - self.first]
        return np.asarray(
            (weights * ((self.labels[neighbours] == np.reshape(label, (-1, 1))) & (neighbours < before))).sum(1)
        )

    def nearest(self, rows: NDArray[np.intp], among: NDArray[np.intp]) -> NDArray[np.intp]:
        """Returns the nearest other row `among` these, for each of the rows."""
        places = torch.cat([each.argmin(1) for each in self._distances(rows, among)])
        return np.asarray(among[places.numpy()], np.intp)

    def share_near(self, label: int, rows: NDArray[np.intp], among: NDArray[np.intp]) -> NDArray[np.float64]:
        """Returns the label's share of each row's few nearest others `among` these."""
        places = torch.cat([each.topk(_FEW, largest=False).indices for each in self._distances(rows, among)])
        return np.asarray((self.labels[among[places.numpy()]] == label).mean(1), np.float64)

    def _distances(self, rows: NDArray[np.intp], among: NDArray[np.intp]) -> Iterator[Tensor]:
        """Yields the distances from a batch of the rows at a time. A row is far from itself."""
        for at in range(0, len(rows), _BATCH_ROWS):
            some = rows[at : at + _BATCH_ROWS]
            yield torch.cdist(self.x[some], self.x[among]).masked_fill_(torch.from_numpy(some[:, None] == among), _FAR)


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
