"""Measures of how far an input is from the rows that a fit learnt from. Over 1, the input is unfamiliar."""

import math
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from training.networks.network import Columns

_MOST_CENTRES = 128  # For each half of the rows.
# A centre is the mean of this many rows or more, so that a bundle doesn't hold the user's rows one by one.
_FEWEST_MEMBERS = 3
_STEPS = 3
_MOST_DIRECTIONS = 8
_FEWEST_ROWS = 20
_TAIL = 0.1
# In mean squared lengths. Under this, the distances between rows that are nearly alike would be mostly rounding.
_LEAST_CUT = 1e-3
_RANGE_MARGIN = 3  # In widths of the range.


class Farthest(nn.ModuleList):
    """The layer that gives the largest of several measures."""

    def forward(self, embeddings: Tensor) -> Tensor:
        found: list[Tensor] = [measure(embeddings) for measure in self]
        return reduce(torch.maximum, found)


class OutOfRange(nn.Module):
    """The layer that gives 2 where a table's own number is far outside those in `sample`, and otherwise 0.

    The features that a distance reads are clamped, so they hide how wild one number is.
    """

    middle: Tensor
    reach: Tensor

    def __init__(self, columns: slice, sample: Tensor) -> None:
        super().__init__()
        self._columns, x = columns, sample[:, columns]
        low, high = x.nan_to_num(math.inf).amin(0), x.nan_to_num(-math.inf).amax(0)
        self.register_buffer("middle", (low / 2 + high / 2).nan_to_num())
        # A column that never varied has no scale to judge by.
        self.register_buffer("reach", torch.where(high > low, (_RANGE_MARGIN + 0.5) * (high - low), math.inf))

    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.where((embeddings[:, self._columns] - self.middle).abs() > self.reach, 2.0, 0.0).amax(1)


class _Flattening(nn.Module):
    """The layer that shrinks the few directions in which `sample` varies most, until they are like the next.

    A trained network spreads its rows along those, and any other distance would be lost beside them.
    """

    directions: Tensor
    changes: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        count = 1 + min(_MOST_DIRECTIONS, len(sample) // _FEWEST_ROWS, sample.shape[1] // _MOST_DIRECTIONS)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, spreads, directions = torch.pca_lowrank(sample, count)
        self.register_buffer("directions", directions.contiguous())
        self.register_buffer("changes", (directions * (spreads[-1] / spreads - 1).nan_to_num()).T.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(x, x @ self.directions, self.changes)


class Distance(nn.Module):
    """The layer that gives the squared distance from `space`'s output to the nearest centre, as a multiple of `cut`."""

    weight: Tensor
    bias: Tensor
    cut: Tensor

    def __init__(self, space: nn.Module, centres: Tensor, cut: float) -> None:
        super().__init__()
        self.space = space
        for name, value in {"weight": -2 * centres, "bias": centres.square().sum(1), "cut": torch.tensor(cut)}.items():
            self.register_buffer(name, value)

    def forward(self, embeddings: Tensor) -> Tensor:
        x: Tensor = self.space(embeddings)
        return (nn.functional.linear(x, self.weight, self.bias).amin(1) + (x * x).sum(1)) / self.cut


def fitted_distance(
    columns: slice, sample: Tensor, groups: NDArray[np.int64], fresh: NDArray[np.bool_], false_alarms: float
) -> Distance | None:
    """Returns the distance that is over 1 for at most about `false_alarms` of such rows, or None if they are too few.

    Each half of the groups is clustered, and the other half's distances set the cut. Only `fresh` rows count there,
    which are those that the embedding wasn't trained on.
    """
    random = np.random.default_rng(0)
    names, group_of = np.unique(groups, return_inverse=True)
    half_of = random.permutation(len(names))[group_of] % 2
    halves = [random.permutation(np.flatnonzero(half_of == half)) for half in (0, 1)]
    if min(map(len, halves)) < _FEWEST_MEMBERS:
        return None
    space = nn.Sequential(Columns(columns), _Flattening(sample[:, columns]))
    x = space(sample)
    centres = [_centres(x[half]) for half in halves]
    pairs = zip(halves, reversed(centres), strict=True)
    found = [Distance(nn.Identity(), others, 1.0)(x[half[fresh[half]]]) for half, others in pairs]
    distances = torch.cat(found).unique().numpy()  # A row's copies count once.
    if len(distances) < _FEWEST_ROWS:
        return None
    # A few rows don't reach so far into the tail, so it is taken to be exponential, with a scale that is uncertain.
    start = np.quantile(distances, 1 - _TAIL)
    excess = distances[distances >= start] - start
    cut = start + excess.sum() * ((_TAIL / false_alarms) ** (1 / len(excess)) - 1)
    least = _LEAST_CUT * sample[:, columns].square().sum(1).mean()
    return Distance(space, torch.cat(centres), max(float(cut), float(least)))


def _centres(x: Tensor) -> Tensor:
    """Returns the centres that k-means finds in shuffled rows, less those with too few members."""
    centres = x[: min(_MOST_CENTRES, len(x) // _FEWEST_MEMBERS)]
    for _ in range(_STEPS):
        nearest = torch.addmm(centres.square().sum(1), x, centres.T, alpha=-2).argmin(1)
        counts = nearest.bincount(minlength=len(centres))
        centres = (torch.zeros_like(centres).index_add_(0, nearest, x) / counts[:, None])[counts >= _FEWEST_MEMBERS]
    return centres
