"""The rows that rules and calibration are fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from training.data.splits import assign_folds

_FOLDS = 5


@dataclass(frozen=True)
class TuningRows:
    """The tuning rows, each scored by a classifier that didn't train on it.

    On its own training rows a classifier is hardly ever wrong.
    """

    embeddings: Tensor
    labels: Tensor
    expert_right: Tensor  # The share of its answers that are right, or NaN where no expert was asked.
    seed: int
    rows: NDArray[np.int64]  # In the data set, ascending.
    groups: NDArray[np.int64]
    sample_weight: NDArray[np.float32] | None = None  # How much each counts in calibration, if they differ.

    @property
    def asked(self) -> Tensor:
        return ~self.expert_right.isnan()

    @property
    def expert_accuracy(self) -> float:
        """Returns the expert's mean accuracy, or 1 if it was never asked."""
        return float(self.expert_right[self.asked].mean()) if self.asked.any() else 1.0

    @cached_property
    def fold_numbers(self) -> NDArray[np.int64]:
        """Returns folds that share the answers evenly. Groups stay whole, unless too few of them have an answer."""
        asked = self.asked.numpy()
        enough = len(np.unique(self.groups[asked] if asked.any() else self.groups)) >= _FOLDS
        return assign_folds(self.groups if enough else self.rows, asked, _FOLDS, self.seed)

    def folds(self) -> Iterator[Tensor]:
        """Yields each fold as a mask of the rows."""
        return (torch.from_numpy(self.fold_numbers == fold) for fold in range(_FOLDS))
