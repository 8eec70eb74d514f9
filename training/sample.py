"""The rows that rules and calibration are fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_FOLDS = 5


@dataclass(frozen=True)
class Sample:
    """Rows that the classifier didn't train on. On its own training rows it is hardly ever wrong."""

    embeddings: Tensor
    labels: NDArray[np.integer]
    expert_right: NDArray[np.float32]  # NaN where the expert wasn't asked.
    seed: int

    @property
    def asked(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.expert_right)

    def folds(self) -> Iterator[NDArray[np.bool_]]:
        """Masks that part the rows, each with an even share of the expert's answers."""
        shuffled = np.random.default_rng(self.seed).permutation(len(self.labels))
        fold_of = np.empty_like(shuffled)
        fold_of[shuffled[np.argsort(self.asked[shuffled], kind="stable")]] = np.arange(len(shuffled)) % _FOLDS
        return (fold_of == fold for fold in range(_FOLDS))
