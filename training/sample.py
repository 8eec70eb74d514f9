"""The rows that rules and calibration are fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_FOLDS = 5


@dataclass(frozen=True)
class Sample:
    """Rows that the classifier didn't train on. On its own training rows it is hardly ever wrong."""

    embeddings: Tensor
    labels: Tensor
    expert_right: Tensor  # NaN where the expert wasn't asked.
    seed: int

    @property
    def asked(self) -> Tensor:
        return ~self.expert_right.isnan()

    def folds(self) -> Iterator[Tensor]:
        """Masks that part the rows, each with an even share of the expert's answers."""
        shuffled = np.random.default_rng(self.seed).permutation(len(self.labels))
        fold_of = np.empty_like(shuffled)
        fold_of[shuffled[np.argsort(self.asked.numpy()[shuffled], kind="stable")]] = np.arange(len(shuffled)) % _FOLDS
        return (torch.from_numpy(fold_of == fold) for fold in range(_FOLDS))
