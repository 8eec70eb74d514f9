"""The graph's four outputs, as tensors."""

from typing import NamedTuple

from torch import Tensor

from model_store.runtime import Scores


class Estimates(NamedTuple):
    probabilities: Tensor
    confidence: Tensor
    expert_accuracy: Tensor
    gain: Tensor

    def scores(self) -> Scores:
        return Scores(*(output.detach().numpy() for output in self))
